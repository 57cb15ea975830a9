//! Reads the connections of real servers while their objects move. Expected requests are those that
//! the script has sent.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::super::heap::{Heap, Objects, Shapes, Tagged};
use super::super::layout::Layout;
use super::super::requests::connections::{of_loop, served};
use super::Damaged;
use super::target::Target;
use crate::process::Memory;
use crate::process::fixtures::node_builds;
use crate::record::RequestDetail;
use crate::stack::blocks::Blocks;
use crate::stack::survey::Survey;

/// Prints the fds of a request of HTTP/1, of an unfinished upload, and of two requests of HTTP/2.
const SERVERS: &str = "const [http, http2] = [require('http'), require('http2')], fds = {};
    const host = '127.0.0.1', listen = (server, send) => server.listen(0, host, () => send(server.address().port));
    let left = 4; const arrived = () => --left || setImmediate(() => {
      fs.writeSync(1, JSON.stringify([fds.GET, fds.POST, fds.session]) + '\\n'); fs.readSync(0, Buffer.alloc(1)) });
    listen(http.createServer((request) => { fds[request.method] = request.socket._handle.fd; arrived() }),
      (port) => { http.get({ host, port }); http.request({ host, port, method: 'POST' }).write('x') });
    listen(http2.createServer().on('stream', arrived).prependListener('connection', (it) => { fds.session = it._handle.fd }),
      (port) => { const session = http2.connect(`http://${host}:${port}`); session.request(); session.request() })";
const EXPECTED: [&[bool]; 3] = [&[false], &[true], &[false, false]];
/// Where an object was before the collector gave its page back.
const UNMAPPED: u64 = 0x1_0001;

#[test]
fn an_object_that_cannot_be_read_hides_no_request() {
    for node in node_builds() {
        let mut target = Target::start(&node, &[], SERVERS);
        let fds: Vec<u32> = serde_json::from_str(&target.line()).unwrap();
        let (modules, live) = (&target.modules, &target.memory);
        let uv_loop = target.uv_loop();
        let layout = modules.iter().find_map(|it| Layout::shared(&it.elf)).unwrap();
        let shapes = Shapes::default();
        let read = |words| {
            let memory = Damaged { live, words, read: RefCell::default() };
            let heap = Heap::new(&layout, Blocks::new(&memory, 8));
            let objects = Objects::new(&heap, &shapes).unwrap();
            let survey = Survey::new(modules, &memory, Instant::now() + Duration::from_secs(600));
            let found = served(&survey, objects, &[uv_loop], &fds, RequestDetail::Off).connections;
            assert_eq!(found.len() < fds.len(), !survey.cuts().is_empty(), "{node:?}");
            for (fd, expected) in fds.iter().zip(EXPECTED) {
                let Some(requests) = found.get(fd) else { continue };
                let answering = Vec::from_iter(requests.iter().flatten().map(|it| it.is_answering));
                assert_eq!(answering, expected, "{node:?} {:x?}", memory.words);
            }
            let in_flight = of_loop(objects, uv_loop).map(|it| it.in_flight);
            assert!(matches!(in_flight, None | Some(4)), "{node:?} {:x?}", memory.words);
            (found.len() == fds.len() && in_flight.is_some(), memory.read.take())
        };
        // The first reading also learns the shapes, which are kept.
        assert!(read(BTreeMap::new()).0, "{node:?}");
        let used = BTreeSet::from_iter(read(BTreeMap::new()).1);
        let heap = Heap::new(&layout, Blocks::of_heap(live));
        let is_pointer = |&at: &u64| heap.instance_type(Tagged(live.word(at).unwrap())).is_some();
        let pointers = used.into_iter().filter(is_pointer);
        let cut = pointers.filter(|&at| !read([(at, UNMAPPED)].into()).0).count();
        assert!(cut >= 10, "{node:?}: the damage missed what the reader uses");
    }
}
