//! `gpuscope view`: serves the page with the report's tables and pictures, or writes all that as one file.

mod browser;
mod documents;
mod flame;
mod profiles;
mod routes;

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use gpuscope_analysis::kernels::ShapeRow;
use gpuscope_formats::import::Wanted;
use gpuscope_model::diagnostic::Severity;
use gpuscope_model::{shell, units};
use gpuscope_sys::machine;
use gpuscope_viewer::cache::Cache;
use gpuscope_viewer::guard::{self, Guard};
use gpuscope_viewer::page;
use gpuscope_viewer::timeline::{Facts, Progress, Timeline};
use indicatif::{ProgressBar, ProgressStyle};

use self::documents::Documents;
use crate::output::Output;
use crate::selection::{Selection, view_of};
use crate::{http, input, render, tables};

const BAR_PERIOD: Duration = Duration::from_millis(250);
const INDEX_NICENESS: i32 = 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  gpuscope view run
  gpuscope view trace.json.gz --port 8765 --no-open
  gpuscope view after --baseline before
  gpuscope view run --from 2s --to 3s --html run.html")]
pub struct ViewArguments {
    /// Show the changes from this run
    #[arg(long, value_name = "BASE")]
    baseline: Option<PathBuf>,

    /// Write one page that needs no server, with all views and a bounded timeline; - for stdout
    #[arg(short = 'o', long, value_name = "FILE", conflicts_with_all = ["port", "address"])]
    html: Option<PathBuf>,

    /// Replace that file if it exists
    #[arg(short, long, requires = "html")]
    force: bool,

    /// Only print the URL, and start no browser
    #[arg(long)]
    no_open: bool,

    /// The port to listen on [default: any free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,

    /// The address to listen on. With any but loopback, the token and the data cross the network unencrypted
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into())]
    address: IpAddr,

    #[command(flatten)]
    selection: Selection,
}

/// What is shown. The timeline comes when its index is ready.
struct Viewer<'a> {
    documents: Documents<'a>,
    progress: Progress,
    timeline: OnceLock<anyhow::Result<Timeline>>,
}

fn describe_launch(row: &ShapeRow) -> Facts {
    render::page::facts(&tables::gpu::shapes(), row, &["Count", "Total", "Kernel"])
}

impl Viewer<'_> {
    /// Shows a progress bar if that takes a while and stderr is a terminal.
    fn index(&self) -> anyhow::Result<Timeline> {
        let style = ProgressStyle::with_template("Indexing {bar:40} {percent:>3}%, {eta} left")?;
        let (bar, (done, wait)) = (ProgressBar::new(100).with_style(style), std::sync::mpsc::channel::<()>());
        let (Documents { views, cache, .. }, progress) = (&self.documents, &self.progress);
        thread::scope(|scope| {
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                while wait.recv_timeout(BAR_PERIOD) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                    bar.set_position(progress.percent());
                }
                bar.finish_and_clear();
            });
            let _done = done;
            Timeline::open(views, describe_launch, cache.as_ref(), progress)
        })
    }

    fn write_page(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        let (timeline, mut documents) = (self.index()?, self.documents.all()?);
        let (marks, cell_ns) = timeline.embedded()?;
        documents.extend([("layout".to_owned(), timeline.layout()), ("marks".to_owned(), marks)]);
        page::write_alone(&documents, out)?;
        if let Some(cell_ns) = cell_ns {
            crate::tell(&format!(
                "to bound the page, its timeline joins events that are shorter than {}.\n\
                 For all of them, choose a part with --from, --to or --rank.",
                units::duration(cell_ns)
            ));
        }
        Ok(out.flush()?)
    }

    /// Until a signal comes.
    fn serve(&self, listener: &TcpListener, opens_browser: bool) -> anyhow::Result<ExitCode> {
        let address = listener.local_addr()?;
        let public_name = (!address.ip().is_loopback()).then(machine::host_name);
        let place = match &public_name {
            Some(name) if address.ip().is_unspecified() => format!("{name}:{}", address.port()),
            _ => address.to_string(),
        };
        let guard = Guard::new(public_name)?;
        gpuscope_scratch::exit_on_signal();
        let url = format!("http://{place}/{}/", guard.token());
        let _ = writeln!(io::stdout(), "{url}");
        crate::tell(&browser::advice(address));
        let _redirect = opens_browser.then(|| browser::open(&url)).flatten();
        thread::scope(|scope| {
            scope.spawn(|| {
                // SAFETY: this call takes no pointers. It is for this thread and those that it starts, so that the
                // overview does not wait for the index.
                unsafe { libc::nice(INDEX_NICENESS) };
                if let Err(error) = self.timeline.get_or_init(|| self.index()) {
                    crate::tell(&format!("no timeline: {error}"));
                }
            });
            http::serve_with(listener, guard::HEADERS, |request| self.answer(&guard, request))
        })
    }
}

fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::AddrNotAvailable => "Give --address one of this machine's, or leave it out.",
            _ => "Choose another --port, or leave it out to get a free one.",
        };
        anyhow::anyhow!("cannot listen on {address}: {error}.\n{advice}")
    })
}

fn quoted(paths: &[PathBuf]) -> String {
    Vec::from_iter(paths.iter().map(|path| shell::quote(&path.to_string_lossy()))).join(" ")
}

fn with_viewer(
    ViewArguments { selection, baseline, .. }: &ViewArguments,
    show: impl FnOnce(&Viewer) -> anyhow::Result<ExitCode>,
) -> anyhow::Result<ExitCode> {
    let filter = selection.filter().map_err(crate::usage_error)?;
    let runs = [&selection.inputs[..], baseline.as_slice()].into_iter().filter(|paths| !paths.is_empty());
    let recordings =
        runs.clone().map(|paths| input::open(paths, Wanted::Everything)).collect::<Result<Vec<_>, _>>()?;
    let labels: Vec<String> = runs.map(quoted).collect();
    let views = recordings
        .iter()
        .zip(&labels)
        .map(|(recording, label)| view_of(recording, filter.clone(), (labels.len() > 1).then_some(label)))
        .collect::<Result<Vec<_>, _>>()?;
    let documents = Documents::new(&views, labels, Cache::of(&views));
    show(&Viewer { documents, progress: Progress::default(), timeline: OnceLock::new() })
}

fn write_page(arguments: &ViewArguments, path: &Path) -> anyhow::Result<ExitCode> {
    let inputs = [&arguments.selection.inputs[..], arguments.baseline.as_slice()].concat();
    let output = Output::claim_with("--html", path, arguments.force, &inputs)?;
    with_viewer(arguments, |viewer| {
        crate::problems::warn(&viewer.documents.views[0], Severity::Warning)?;
        output.write(&mut io::BufWriter::new(io::stdout()), |out| viewer.write_page(out))?;
        Ok(ExitCode::SUCCESS)
    })
}

pub fn run(arguments: ViewArguments) -> anyhow::Result<ExitCode> {
    if let Some(path) = &arguments.html {
        return write_page(&arguments, path);
    }
    let listener = listen((arguments.address, arguments.port.unwrap_or(0)).into())?;
    with_viewer(&arguments, |viewer| viewer.serve(&listener, !arguments.no_open))
}
