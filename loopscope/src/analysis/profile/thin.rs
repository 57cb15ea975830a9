//! Makes a profile smaller. Its heaviest culprits keep all of their time.

use std::cmp::Reverse;

use super::hot::Blame;
use crate::record::{Frame, FrameKind, Profile};

/// Keeps about so many frames. A stack ends before its first frame that is not kept; if its culprit
/// lies beyond that, it keeps the culprit alone, or nothing.
pub fn thin(profile: Profile, most_frames: usize) -> Profile {
    if profile.frames.len() <= most_frames {
        return profile;
    }
    let (blame, mut paths) = (Blame::new(&profile.frames), profile.paths());
    let mut weights = [(); 2].map(|()| vec![0_u64; profile.frames.len()]);
    for (path, weight) in &paths {
        path.iter().for_each(|&at| weights[0][at as usize] += u64::from(*weight));
        blame.of(path).inspect(|&depth| weights[1][path[depth] as usize] += u64::from(*weight));
    }
    let mut is_kept = vec![false; profile.frames.len()];
    for weights in weights {
        let mut order: Vec<_> = (0..weights.len()).filter(|&at| weights[at] > 0).collect();
        order.sort_by_key(|&at| Reverse(weights[at]));
        order.into_iter().take(most_frames.div_ceil(2)).for_each(|at| is_kept[at] = true);
    }
    let cut = profile.frames.len() as u32;
    for (path, _) in &mut paths {
        let kept = path.iter().take_while(|&&at| is_kept[at as usize]).count();
        match blame.of(path) {
            Some(depth) if depth < kept => path.truncate(kept),
            Some(depth) if is_kept[path[depth] as usize] => *path = vec![cut, path[depth]],
            _ => path.clear(),
        }
    }
    let frames = [&profile.frames[..], &[Frame::of_kind(FrameKind::Cut)]].concat();
    profile.span().with_paths(&frames, paths)
}
