//! The paces of a run as bars, in SVG. Each benchmark has a scale of its own.

use crate::report::Figure;

const ROW: usize = 24;
const LABEL_WIDTH: f64 = 150.0;
const LONGEST_BAR: f64 = 420.0;

pub fn draw(benchmarks: &[(String, Vec<Figure>)]) -> String {
    let (mut shapes, mut y) = (Vec::new(), 0);
    for (benchmark, figures) in benchmarks {
        let mut paces: Vec<_> = figures.iter().filter_map(Figure::as_pace).collect();
        paces.sort_by(|one, other| other.1.total_cmp(&one.1));
        let Some(&(_, fastest)) = paces.first() else { continue };
        y += ROW + ROW / 3;
        shapes.push(format!(
            r#"<text x="10" y="{y}" font-weight="bold">{benchmark}, thousand messages/s</text>"#
        ));
        for (name, pace) in paces {
            y += ROW;
            let (top, width) = (y - 14, LONGEST_BAR * pace / fastest);
            let colour = if name.starts_with("Weir") { "#1565c0" } else { "#b0b7bf" };
            shapes.push(format!(
                r#"<text x="10" y="{y}">{name}</text><rect x="{LABEL_WIDTH}" y="{top}" width="{width:.0}" height="18" fill="{colour}"/><text x="{:.0}" y="{y}">{:.0}</text>"#,
                LABEL_WIDTH + width + 6.0,
                pace / 1e3
            ));
        }
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"640\" height=\"{}\" font-family=\"sans-serif\" font-size=\"14\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}\n</svg>\n",
        y + ROW,
        shapes.join("\n")
    )
}
