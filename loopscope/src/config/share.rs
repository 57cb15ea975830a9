//! Shares as people type them: `80%`, `0.5 %`.

/// From 0 to 1.
pub fn parse(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let number =
        |text: &str| text.trim().parse::<f64>().ok().filter(|it| (0.0..=100.0).contains(it));
    match (text.strip_suffix('%').and_then(number), number(text)) {
        (Some(percent), _) => Ok(percent / 100.0),
        (_, Some(_)) => {
            Err(format!("{text:?} has no unit; write it with a percent sign, such as 1% or 80%"))
        }
        _ => Err(format!(
            "{text:?} is not a share; give 0% to 100% with a percent sign, such as 1% or 80%"
        )),
    }
}

pub fn parse_positive(text: &str) -> Result<f64, String> {
    match parse(text)? {
        0.0 => Err(format!("{text:?} is not a share over 0; give one such as 1% or 0.5%")),
        share => Ok(share),
    }
}
