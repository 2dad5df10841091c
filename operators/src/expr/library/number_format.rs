//! Writes numbers by PostgreSQL's templates, such as `FM$9,990.00`.

use crate::value::Datum;
use crate::value::digits::{Digits, MAX_DIGITS, Rounding};
use crate::value::fault::Fault;

/// Patterns that PostgreSQL has and this lacks.
const UNSUPPORTED: [&str; 8] = ["EEEE", "RN", "TH", "PR", "PL", "SG", "V", "L"];

pub(super) fn write(number: Datum<'_>, template: &str) -> Result<String, Fault> {
    let upper = template.to_ascii_uppercase();
    if let Some(pattern) = UNSUPPORTED.into_iter().chain(["\""]).find(|pattern| upper.contains(pattern)) {
        return Err(Fault::invalid(format!("`to_char` does not support `{pattern}` in a number's template")));
    }
    let is_padded = !upper.contains("FM");
    // Each pattern is now one character.
    let template = upper.replace("FM", "").replace("MI", "M").replace('D', ".").replace('G', ",");
    let (whole, fraction) = template.split_at(template.find('.').unwrap_or(template.len()));
    let [room, places] = [whole, fraction].map(|part| part.matches(['9', '0']).count());
    let digits = match number {
        Datum::Float(float) => Digits::of_float_to_round(float, places as i32),
        exact => exact.as_digits(),
    };
    let scale = u8::try_from(places).ok().filter(|scale| *scale <= MAX_DIGITS);
    let rounded = digits.zip(scale).and_then(|(digits, scale)| digits.to_decimal(scale, Rounding::Nearest));
    let is_negative = rounded.map_or(number < Datum::Int(0), |rounded| rounded.units() < 0);
    // A number that has too many digits is shown as `#`.
    let all = rounded.map(|rounded| format!("{:01$}", rounded.units().unsigned_abs(), room + places));
    let all = all.filter(|all| all.len() == room + places).unwrap_or_else(|| "#".repeat(room + places));

    let slots = Vec::from_iter(template.chars().filter(|slot| matches!(slot, '9' | '0')));
    let is_needed = |at: &usize| slots[*at] == '0' || all.as_bytes()[*at] != b'0';
    let first = (0..room).find(is_needed).unwrap_or(if places == 0 { room.saturating_sub(1) } else { room });
    let end = if is_padded {
        slots.len()
    } else {
        (room..slots.len()).rfind(is_needed).map_or(room, |last| last + 1)
    };
    // With no places left to show, a zero needs its one digit.
    let first = if end == room { first.min(room.saturating_sub(1)) } else { first };

    let blank = if is_padded { " " } else { "" };
    let explicit = if is_negative { "-" } else { "+" };
    let implicit = if is_negative { "-" } else { blank };
    // A sign that comes first keeps to the first digit that is shown.
    let mut leading_sign = match template.find(['S', 'M']) {
        None => Some(implicit),
        Some(at) if template[at..].starts_with('S') && !template[..at].contains(['9', '0']) => Some(explicit),
        Some(_) => None,
    };
    let mut text = String::new();
    let mut at = 0;
    for pattern in template.chars() {
        match pattern {
            '9' | '0' if at < first => text += blank,
            '9' | '0' | '.' => {
                text.extend(leading_sign.take());
                if pattern == '.' {
                    text.push('.');
                } else if at < end {
                    text += &all[at..=at];
                }
            }
            ',' if at <= first => text += blank,
            'S' if at > 0 => text += explicit,
            'S' => {}
            'M' => text += implicit,
            other => text.push(other),
        }
        at += usize::from(matches!(pattern, '9' | '0'));
    }
    Ok(text)
}
