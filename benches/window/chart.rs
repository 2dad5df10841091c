//! The timings as an SVG chart, with both axes logarithmic.

/// One workload's microseconds at each size.
pub struct Series {
    pub name: &'static str,
    pub ours: Vec<f64>,
    pub theirs: Vec<f64>,
}

const COLOURS: [&str; 4] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"];
const TIMES: [&str; 7] = ["1 µs", "10 µs", "100 µs", "1 ms", "10 ms", "100 ms", "1 s"];
const LEFT: f64 = 70.0;
const RIGHT: f64 = 490.0;
const BOTTOM: f64 = 330.0;
const DECADE: f64 = 48.0;

pub fn draw(sizes: &[usize], series: &[Series]) -> String {
    let x = |at: usize| LEFT + (RIGHT - LEFT) * at as f64 / (sizes.len() - 1) as f64;
    let y = |micros: f64| BOTTOM - DECADE * micros.log10();
    let mut parts = vec![
        r#"<rect width="720" height="385" fill="white"/>"#.into(),
        text(LEFT, 22.0, "start", "Time for one insert"),
    ];
    for (decade, label) in (0..).zip(TIMES) {
        let level = y(10f64.powi(decade));
        parts.extend([
            line(&[(LEFT, level), (RIGHT, level)], "#e4e4e4", false),
            text(LEFT - 8.0, level + 4.0, "end", label),
        ]);
    }
    parts.extend(
        sizes.iter().enumerate().map(|(at, rows)| text(x(at), BOTTOM + 20.0, "middle", &rows.to_string())),
    );
    parts.push(text(LEFT.midpoint(RIGHT), BOTTOM + 42.0, "middle", "rows in the partition"));

    let mut legend = vec![("tallyflow", "#444", false), ("differential's reduce", "#444", true)];
    for (Series { name, ours, theirs }, colour) in series.iter().zip(COLOURS) {
        for (timings, dashed) in [(ours, false), (theirs, true)] {
            parts.push(line(
                &Vec::from_iter(timings.iter().enumerate().map(|(at, micros)| (x(at), y(*micros)))),
                colour,
                dashed,
            ));
        }
        legend.push((name, colour, false));
    }
    for (at, (name, colour, dashed)) in (0..).zip(legend) {
        let level = 60.0 + 24.0 * f64::from(at + i32::from(at > 1));
        parts.push(line(&[(RIGHT + 24.0, level), (RIGHT + 54.0, level)], colour, dashed));
        parts.push(text(RIGHT + 62.0, level + 4.0, "start", name));
    }
    let attributes = r#"xmlns="http://www.w3.org/2000/svg" width="720" height="385" font-family="sans-serif" font-size="13""#;
    format!("<svg {attributes}>\n{}\n</svg>\n", parts.join("\n"))
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{words}</text>"#)
}

fn line(points: &[(f64, f64)], colour: &str, dashed: bool) -> String {
    let points = Vec::from_iter(points.iter().map(|(x, y)| format!("{x:.1},{y:.1}"))).join(" ");
    let dashes = if dashed { r#" stroke-dasharray="6 4""# } else { "" };
    format!(r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"{dashes}/>"#)
}
