//! `gpuscope graph`: each kind makes a picture of boxes and arrows, which `draw` writes. The charts of a
//! kernel profile come from `counters`.

mod calls;
mod cuda;
pub mod draw;
mod flow;
mod labels;
mod launches;
mod table;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueEnum;
use gpuscope_analysis::View;
use gpuscope_formats::import::Wanted;
use gpuscope_model::diagnostic::Severity;
use gpuscope_model::ranks::RankSet;

use self::draw::{Panel, Picture};
pub use self::table::transition_columns;
use crate::counters::svg;
use crate::input;
use crate::output::Output;
use crate::selection::{Selection, with_view};

const DEFAULT_TOP: usize = 8;
const DEFAULT_BOXES: NonZeroUsize = NonZeroUsize::new(30).unwrap();
const MAX_SVG_BOXES: usize = 500;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    /// Which kernel follows which, with counts and time. It works for any program
    Flow,
    /// Each CUDA graph's nodes and edges, with their times and the critical path
    Cuda,
    /// Which kernel can launch which (dynamic parallelism), from their code
    Launches,
    /// Which function calls which on the host, from CPU samples
    Calls,
    /// Profiled kernels under the roofs of the GPU's arithmetic and memory
    Roofline,
    /// The bytes that each profiled kernel moved between the SMs, L1, L2 and DRAM
    Memory,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A picture. It needs no Graphviz
    Svg,
    /// Text for Graphviz
    Dot,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  gpuscope graph run -o flow.svg
  gpuscope graph run --kind cuda -o graphs.svg
  gpuscope graph run --kind calls -o calls.svg
  gpuscope graph trace.json.gz --name gemm -o gemm.svg
  gpuscope graph after --kind roofline --baseline before -o roofline.svg
  gpuscope graph run --kind launches -o - | dot -Tpng > launches.png")]
pub struct GraphArguments {
    /// What to draw
    #[arg(long, default_value = "flow")]
    kind: Kind,

    /// The file to write, FILE.svg or FILE.dot, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Replace that file if it exists
    #[arg(short, long)]
    force: bool,

    /// The form of the output [default: as the file's name ends; for stdout dot, or svg for a chart]
    #[arg(long)]
    format: Option<Format>,

    /// Fold a larger graph into this many boxes
    #[arg(long, value_name = "N", default_value_t = DEFAULT_BOXES)]
    boxes: NonZeroUsize,

    /// With --kind cuda, roofline or memory, draw the N graphs or kernels that took most time [default: 8]
    #[arg(long, value_name = "N", value_parser = crate::values::parse_positive_count)]
    top: Option<NonZeroUsize>,

    /// With --kind cuda, only the graphs with these ids, such as 2,8-14
    #[arg(long, value_name = "SET")]
    graph: Option<RankSet>,

    /// With --kind launches, search this cubin too, as an imported trace needs. Can be repeated
    #[arg(long, value_name = "FILE")]
    cubin: Vec<PathBuf>,

    /// With --kind roofline or memory, draw each kernel beside what it was in this profile
    #[arg(long, value_name = "BASE")]
    baseline: Option<PathBuf>,

    #[command(flatten)]
    selection: Selection,
}

struct Drawn {
    picture: Picture,
    /// What the picture lacks. It says so itself, but a script's user may never look at it.
    remarks: Vec<String>,
}

impl Drawn {
    /// The file's contents, and the remarks.
    fn render(self, format: Format) -> anyhow::Result<(Vec<u8>, Vec<String>)> {
        let mut contents = Vec::new();
        match format {
            Format::Svg => contents = draw::svg::draw(&self.picture)?.into_bytes(),
            Format::Dot => draw::dot::write(&self.picture, &mut contents)?,
        }
        Ok((contents, self.remarks))
    }

    /// A picture that says why there is no more to it.
    fn nothing(title: &str, why: &str) -> Self {
        let panels = vec![Panel { notes: vec![why.to_owned()], ..Panel::default() }];
        Self {
            picture: Picture { title: title.to_owned(), legend: Vec::new(), panels },
            remarks: vec![why.to_owned()],
        }
    }
}

/// The picture as `graph` draws it by default, or why there is none. Charts are not drawn here.
pub fn picture(view: &View, kind: Kind) -> anyhow::Result<Result<String, String>> {
    let drawn = match kind {
        Kind::Flow => flow::draw(view, DEFAULT_BOXES.get())?,
        Kind::Cuda => cuda::draw(view, None, DEFAULT_TOP, DEFAULT_BOXES.get())?,
        Kind::Calls => calls::draw(view, DEFAULT_BOXES.get())?,
        Kind::Launches => launches::draw(view, Vec::new(), 0, DEFAULT_BOXES.get())?,
        Kind::Roofline | Kind::Memory => anyhow::bail!("a chart belongs to a profiled kernel"),
    };
    match drawn.picture.panels.iter().all(|panel| panel.nodes.is_empty()) {
        true => Ok(Err(drawn.remarks.join(" "))),
        false => Ok(Ok(draw::svg::draw(&drawn.picture)?)),
    }
}

impl GraphArguments {
    fn check(&self) -> Result<Format, String> {
        let ending = self.output.extension().map(|ending| ending.to_string_lossy().to_lowercase());
        let is_stream = self.output.as_os_str() == "-" || self.output.starts_with("/dev");
        let is_chart = matches!(self.kind, Kind::Roofline | Kind::Memory);
        let format = match (self.format, ending.as_deref()) {
            (Some(format), _) => format,
            (None, Some("svg")) => Format::Svg,
            (None, Some("dot" | "gv")) => Format::Dot,
            (None, _) if is_stream && is_chart => Format::Svg,
            (None, _) if is_stream => Format::Dot,
            (None, _) => return Err("-o must end in .svg or .dot, unless --format names the form".to_owned()),
        };
        match () {
            () if format == Format::Svg && self.boxes.get() > MAX_SVG_BOXES => {
                Err(format!("SVG takes at most --boxes {MAX_SVG_BOXES}. For more, write DOT for Graphviz"))
            }
            () if is_chart && format == Format::Dot => {
                Err("a roofline or memory chart has no DOT form. Write it with -o FILE.svg".to_owned())
            }
            () if !is_chart && self.baseline.is_some() => {
                Err("--baseline needs --kind roofline or memory".to_owned())
            }
            () if self.kind != Kind::Cuda && (self.top.is_some() && !is_chart || self.graph.is_some()) => {
                Err("--top and --graph need --kind cuda. --top also goes with roofline and memory".to_owned())
            }
            () if self.kind != Kind::Launches && !self.cubin.is_empty() => {
                Err("--cubin needs --kind launches".to_owned())
            }
            () => Ok(format),
        }
    }
}

pub fn run(arguments: GraphArguments) -> anyhow::Result<ExitCode> {
    let format = arguments.check().map_err(|message| crate::usage_error(&message))?;
    let GraphArguments { kind, output, force, boxes, top, graph, cubin, baseline, selection, .. } = arguments;
    let output =
        Output::claim(&output, force, &[&selection.inputs[..], &cubin, baseline.as_slice()].concat())?;
    let given_launches = launches::read_cubins(&cubin)?;
    let top = top.map_or(DEFAULT_TOP, NonZeroUsize::get);
    with_view(&selection, Wanted::Everything, |view, stdout| {
        crate::problems::warn(view, Severity::Warning)?;
        let (contents, remarks) = match kind {
            Kind::Flow => flow::draw(view, boxes.get())?.render(format)?,
            Kind::Cuda => cuda::draw(view, graph.as_ref(), top, boxes.get())?.render(format)?,
            Kind::Calls => calls::draw(view, boxes.get())?.render(format)?,
            Kind::Launches => {
                launches::draw(view, given_launches, cubin.len(), boxes.get())?.render(format)?
            }
            Kind::Roofline | Kind::Memory => {
                let base = baseline.map(|path| input::open(&[path], Wanted::Everything)).transpose()?;
                let base = base.as_ref().map(|base| View::new(base, view.filter.clone())).transpose()?;
                let draw = if kind == Kind::Roofline { svg::roofline } else { svg::memory };
                let drawing = draw(svg::subjects(view, base.as_ref())?, top);
                (drawing.svg.into_bytes(), drawing.remarks)
            }
        };
        output.write(stdout, |out| {
            out.write_all(&contents)?;
            Ok(out.flush()?)
        })?;
        remarks.iter().for_each(|remark| crate::tell(remark));
        Ok(())
    })
}
