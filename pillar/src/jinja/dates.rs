//! The filter `strftime`.

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use minijinja::Value;

use super::call::{Builtin, Call};
use super::values::{self, as_text};
use super::{Result, operators, problem, unsupported};

/// The directives that mean the same to jiff as to Python on Linux.
const DIRECTIVES: &str = "%AaBbCDdeFGgHhIjklMmnpRSsTtUuVWwYy";

pub(super) const FILTERS: &[Builtin] = &[("strftime date_format", "date format", |call| {
    let format = match call.given("format") {
        Some(_) => call.str("format")?,
        None => "%Y-%m-%d",
    };
    let time = local_time(call)?;
    if time.year() < 1000 {
        return Err(unsupported("a year before 1000"));
    }
    let text = strtime::format(translated(format)?, &time);
    let text = text.map_err(|_| unsupported("this format of a date"))?;
    values::check_text_length(text.len())?;
    Ok(text.into())
})];

fn local_time(call: &Call<'_>) -> Result<ZonedDateTime> {
    let zone = TimeZone::try_system().unwrap_or(TimeZone::UTC);
    let Some(date) = call.optional("date") else {
        return Ok(Timestamp::now().to_zoned_datetime(zone));
    };
    let time = match as_text(date) {
        // Salt reads this word in UTC.
        Some("now") => Some(Timestamp::now().to_zoned_datetime(TimeZone::UTC).datetime()),
        Some(text) => written_date(text),
        None => return Ok(instant(date)?.to_zoned_datetime(zone)),
    };
    let time = time.ok_or_else(|| {
        unsupported("a date as text, other than 'now' or such as 2026-12-25 08:00:00; for seconds, add '| int'")
    })?;
    let zoned = time.to_zoned_datetime(zone).ok();
    (zoned.filter(|zoned| zoned.datetime() == time))
        .ok_or_else(|| unsupported("a time that the clocks skip"))
}

fn written_date(text: &str) -> Option<DateTime> {
    let forms = ["%Y-%m-%d", "%Y/%m/%d"].into_iter().flat_map(|day| {
        ["", " %H:%M", " %H:%M:%S", "T%H:%M:%S"].map(|time| format!("{day}{time}"))
    });
    let mut parsed = forms.filter_map(|form| strtime::parse(form, text).ok());
    let has_whole_year = text.bytes().take_while(u8::is_ascii_digit).count() == 4;
    parsed.next().filter(|_| has_whole_year)?.to_datetime().ok()
}

fn instant(seconds: &Value) -> Result<Timestamp> {
    let seconds = operators::real(seconds).filter(|seconds| seconds.is_finite());
    let microseconds = seconds.map(|seconds| (seconds * 1e6).round_ties_even() as i64);
    (microseconds.and_then(|count| Timestamp::from_microsecond(count).ok()))
        .ok_or_else(|| problem("expected a date, or a number of seconds"))
}

/// Python's `format`, for jiff.
fn translated(format: &str) -> Result<String> {
    let mut out = String::new();
    let mut rest = format;
    while let Some((before, after)) = rest.split_once('%') {
        out += before;
        let flag = if after.starts_with('-') { "-" } else { "" };
        let mut letters = after[flag.len()..].chars();
        match (flag, letters.next()) {
            // Salt's times have no zone.
            ("", Some('z' | 'Z')) => {}
            ("", Some('f')) => out += "%6f",
            ("", Some('c')) => out += "%a %b %e %H:%M:%S %Y",
            ("", Some('x')) => out += "%m/%d/%y",
            ("", Some('X')) => out += "%H:%M:%S",
            ("", Some(letter)) if DIRECTIVES.contains(letter) => out.extend(['%', letter]),
            (_, Some(letter)) if "dHIjMmSy".contains(letter) => out.extend(['%', '-', letter]),
            _ => return Err(unsupported("a directive in this format of a date")),
        }
        rest = letters.as_str();
    }
    Ok(out + rest)
}
