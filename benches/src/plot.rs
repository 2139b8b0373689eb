//! The docs' plots.

use plotters::prelude::*;

/// A named line.
pub type Line = (String, Vec<(f64, f64)>);

const COLOURS: [RGBColor; 5] = [
    RGBColor(150, 156, 168),
    RGBColor(209, 47, 70),
    RGBColor(68, 87, 216),
    RGBColor(13, 138, 99),
    RGBColor(200, 125, 0),
];

/// Draws lines into `docs/images/{name}.svg`, with the axes' titles and upper ends.
pub fn draw(
    name: &str,
    x: (&str, f64),
    y: (&str, f64),
    legend: SeriesLabelPosition,
    lines: &[Line],
) -> Result<(), Box<dyn std::error::Error>> {
    let path = format!("{}/../docs/images/{name}.svg", env!("CARGO_MANIFEST_DIR"));
    let area = SVGBackend::new(&path, (760, 400)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(56)
        .build_cartesian_2d(0.0..x.1, 0.0..y.1)?;
    let (font, plain) = (("sans-serif", 16), |value: &f64| value.to_string());
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0)
        .bold_line_style(RGBColor(230, 232, 238))
        .label_style(font)
        .x_label_formatter(&plain)
        .y_label_formatter(&plain);
    mesh.x_desc(x.0).y_desc(y.0).draw()?;
    for ((label, points), colour) in lines.iter().zip(COLOURS) {
        let stroke = colour.stroke_width(2);
        chart
            .draw_series(LineSeries::new(points.iter().copied(), stroke))?
            .label(label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], stroke));
    }
    chart
        .configure_series_labels()
        .position(legend)
        .background_style(WHITE)
        .label_font(font)
        .draw()?;
    Ok(area.present()?)
}

pub use plotters::chart::SeriesLabelPosition as Legend;
