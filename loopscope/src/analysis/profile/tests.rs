use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::record::LoopRef;

const MS: u64 = 1_000_000;

fn function(name: &str, file: &str, package: Option<&str>) -> Frame {
    Frame {
        function: Some(name.into()),
        file: Some(file.into()),
        line: Some(12),
        start: Some((10, 1)),
        language: Language::Javascript,
        package: package.map(Into::into),
        ..Frame::default()
    }
}

/// A second of Express: 50% in `home`, mostly in zod; 30% in `flags`; 10% in the router; 6% in the
/// collector; and 4% unread.
pub fn express(of: LoopRef) -> Profile {
    let frames = [
        function("handle", "/srv/node_modules/express/router.js", Some("express")),
        function("home", "/srv/app.js", None),
        function("parse", "/srv/node_modules/zod/core.js", Some("zod")),
        function("flags", "/srv/flags.js", None),
        Frame::of_kind(FrameKind::Collector),
        Frame::of_kind(FrameKind::Unknown),
    ];
    let paths: [(&[u32], _); 6] =
        [(&[0, 1, 2], 40), (&[0, 1], 10), (&[0, 3], 30), (&[0], 10), (&[4], 6), (&[0, 1, 5], 4)];
    let span = Profile {
        of,
        duration_ns: 1000 * MS,
        busy_ns: 1000 * MS,
        samples: 100,
        ..Profile::default()
    };
    span.with_paths(&frames, paths.map(|(path, weight)| (path.to_vec(), weight)).into())
}

fn shares(profile: &Profile) -> Vec<(String, u64, Option<String>)> {
    let spots = Hot::of([profile]).top(usize::MAX).into_iter();
    spots
        .map(|it| (it.culprit.function.unwrap(), (it.share * 100.0).round() as u64, it.mostly))
        .collect()
}

#[test]
fn time_goes_to_the_innermost_own_function_and_none_past_an_unread_frame() {
    let profile = express(LoopRef::default());
    let expected = [
        ("home", 50, Some("zod")),
        ("flags", 30, None),
        ("handle", 10, None),
        ("(garbage collector)", 6, None),
    ];
    assert_eq!(shares(&profile), expected.map(|it| (it.0.into(), it.1, it.2.map(Into::into))));
    assert_eq!(Hot::of([&profile]).unnamed_ns, 40 * MS);
}

#[test]
fn a_sleep_keeps_its_time_and_running_samples_share_the_rest() {
    let sample = |ms, is_asleep| Weighed { stack: ProfileStack::default(), ns: ms * MS, is_asleep };
    let samples = [sample(5, false), sample(60, true), sample(5, false)];
    assert_eq!(weights(&samples.each_ref(), 100 * MS).collect::<Vec<_>>(), [10, 30, 10]);
}

#[test]
fn a_lone_short_sleep_is_not_given_the_time_of_running_code() {
    let frames = vec![function("lock", "/srv/app.js", None).into()];
    let stack = ProfileStack { frames, ..ProfileStack::default() };
    let span = Profile { busy_ns: 30 * MS, ..Profile::default() };
    let profile = describe(&span, &[Weighed { stack, ns: 3 * MS, is_asleep: true }], &[], |_| ());
    assert_eq!(shares(&profile), [("lock".into(), 10, None)]);
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn any_stacks_are_read_back_and_keep_their_time_in_a_tree_and_when_thinned(
        paths in vec((vec(0..30_u32, 1..8), 1..50_u32), 1..40),
    ) {
        let own = |at| function(&format!("f{at}"), "/srv/app.js", None);
        let frames: Vec<_> = (0..30).map(own).collect();
        let whole: u64 = paths.iter().map(|it| u64::from(it.1)).sum();
        let span = Profile { busy_ns: whole * MS, ..Profile::default() };
        let profile = span.with_paths(&frames, paths.clone());

        let by_names = |frames: &[Frame], paths: Vec<Path>| {
            let mut sums = std::collections::BTreeMap::<Vec<_>, u32>::new();
            for (path, weight) in paths {
                let stack = path.iter().map(|&at| frames[at as usize].clone()).collect();
                *sums.entry(stack).or_default() += weight;
            }
            sums
        };
        assert_eq!(by_names(&profile.frames, profile.paths()), by_names(&frames, paths));
        let mut tree = CallTree::default();
        tree.note(&profile, Frame::clone);
        assert_eq!(tree.total_ns(), whole * MS);

        let thinned = thin(profile.clone(), 10);
        assert!(thinned.frames.len() <= 11);
        assert_eq!(shares(&thinned)[0].1, shares(&profile)[0].1);
    }
}

#[test]
fn stacks_that_name_no_frame_end_there() {
    let stacks = vec![vec![], vec![1, 9, 0, 7, 0], vec![u32::MAX, 1, u32::MAX]];
    let profile = Profile { stacks, ..express(LoopRef::default()) };
    assert_eq!(profile.paths(), [(vec![0], 1), (vec![0], u32::MAX)]);
}
