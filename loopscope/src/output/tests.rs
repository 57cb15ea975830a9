//! `Outputs` against real pipes and files.

use std::io::{BufRead, BufReader, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::time::Duration;

use super::*;

fn json_to_a_pipe() -> (Outputs, PipeReader) {
    let (reader, writer) = io::pipe().unwrap();
    let mut outputs = Outputs::default();
    outputs.add("the pipe", OwnedFd::from(writer).into(), Json).unwrap();
    (outputs, reader)
}

fn parse(lines: impl Read) -> Vec<Record> {
    let lines = BufReader::new(lines).lines();
    lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
}

async fn closes_within(outputs: &Outputs, ms: u64) -> bool {
    tokio::time::timeout(Duration::from_millis(ms), outputs.closed().wait_for(|it| *it))
        .await
        .is_ok()
}

#[test]
fn a_record_is_written_without_waiting_for_more() {
    let (mut outputs, reader) = json_to_a_pipe();
    outputs.send(samples::exit());
    let line = BufReader::new(reader).lines().next().unwrap().unwrap();
    assert_eq!(serde_json::from_str::<Record>(&line).unwrap(), samples::exit());
}

#[test]
fn a_late_reader_gets_all_that_was_not_counted_as_lost() {
    let (mut outputs, reader) = json_to_a_pipe();
    let iteration = samples::iteration();
    (0..100_000).for_each(|_| outputs.send(iteration.clone()));
    outputs.send(samples::stall(1, 200, false));
    let lost = outputs.lost() as usize;
    assert!((1..=50_000).contains(&lost), "{lost}");

    let reading = std::thread::spawn(|| io::read_to_string(reader).unwrap());
    Box::new(outputs).finish(vec![samples::summary(1)], false).unwrap();
    let text = reading.join().unwrap();
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines.len() + lost, 100_002);
    let last = parse(lines[lines.len() - 2..].join("\n").as_bytes());
    assert_eq!(last, [samples::stall(1, 200, false), samples::summary(1)]);
}

#[test]
fn an_unread_pipe_is_given_up_with_whole_lines_in_it() {
    let (mut outputs, mut reader) = json_to_a_pipe();
    (0..1_000).for_each(|_| outputs.send(samples::iteration()));
    Box::new(outputs).finish(vec![samples::summary(0)], false).unwrap();
    let mut held = vec![0; 1 << 20];
    let length = reader.read(&mut held).unwrap();
    assert_eq!(held[length - 1], b'\n');
    assert_eq!(parse(&held[..length])[0], samples::iteration());
}

#[tokio::test]
async fn a_closed_pipe_stops_a_silent_trace_and_is_no_error() {
    let (outputs, reader) = json_to_a_pipe();
    assert!(!closes_within(&outputs, 300).await);
    drop(reader);
    assert!(closes_within(&outputs, 10_000).await);
    Box::new(outputs).finish(vec![samples::summary(0)], false).unwrap();
}

#[tokio::test]
async fn a_full_disk_stops_the_trace_and_other_outputs_get_the_summary() {
    let (mut outputs, reader) = json_to_a_pipe();
    let full = destination::create("/dev/full".as_ref(), false).unwrap();
    outputs.add("the file", full, Json).unwrap();
    outputs.outputs.reverse();
    outputs.send(samples::exit());
    assert!(closes_within(&outputs, 10_000).await);
    let failure = Box::new(outputs).finish(vec![samples::summary(0)], false).unwrap_err();
    assert!(failure.to_string().contains("the file: the disk is full"), "{failure}");
    assert_eq!(parse(reader), [samples::exit(), samples::summary(0)]);
}
