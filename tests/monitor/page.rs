//! The built-in page, in Chromium.

use std::process::Command;

use super::{Served, get};
use crate::support::{job::Job, process};

const MARKUP: &str = "<img src=x onerror=document.body.remove()>";

/// The page as it is once its script has run.
pub(crate) fn rendered(address: &str, job: &Job) -> String {
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.args(["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--virtual-time-budget=1000"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", job.path("chromium").display()));
    process::run(chromium.args(["--dump-dom", &format!("http://{address}/")])).assert_success().stdout
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_draws_each_sink_and_shows_names_and_errors_as_text_without_secrets() {
    let job = Job::new(&format!(
        "name: '{MARKUP}'\nsource: {{type: file, path: ./in, format: json}}\n\
         tables: {{good: {{key: [id]}}, '{MARKUP}': {{from: bad, key: [id]}}}}\n\
         sinks:\n  lake: {{type: hudi, path: './lake/${{table}}', commit-interval: 10ms, hoodie.table.name: t}}\n  \
         copy: {{type: hudi, path: './${{file:secret}}/${{table}}', hoodie.table.name: t}}\n"
    ));
    job.write("secret", "do-not-show-this");
    job.write("in/good.jsonl", (0..1234).map(|id| format!("{{\"id\": {id}}}\n")).collect::<String>());
    // The two names would become one column, which stops the table with an error that quotes them.
    job.write("in/bad.jsonl", format!("{{\"id\": 1, \"{MARKUP}\": 1, \"{MARKUP}!\": 2}}\n"));
    let mut served = Served::start(&job, &[]);
    let is_complete =
        |data: String| ["\"committed\":1234", "\"failed\"", "\"rate\""].iter().all(|it| data.contains(it));
    served.job.wait_until("all to show", || is_complete(get(&served.address, "/page/data.json").1));

    let page = rendered(&served.address, &job);
    let as_text = MARKUP.replace('<', "&lt;").replace('>', "&gt;");
    let part = |id: &str, end: &str| page.split(&format!("id=\"{id}\"")).nth(1).unwrap().split(end).next().unwrap();
    assert!(part("job", "</h1>").contains(&as_text), "{page}");
    assert!(
        part("tables", "</tbody>").contains(&format!("{as_text}</td><td>copy</td><td class=\"failed\">")),
        "{page}"
    );
    assert!(part("tables", "</tbody>").contains("good</td><td>lake</td><td class=\"running\">running</td><td>1,234<"));
    assert!(part("messages", "</ul>").matches(&as_text).count() >= 2, "{page}");
    for drawing in ["streams", "rates", "lags"] {
        assert_eq!(part(drawing, "</svg>").matches("<path").count(), 2, "{drawing}");
    }
    assert!(!page.contains("<img src=\"x\"") && !page.contains("do-not-show-this"), "{page}");
    let files = ["/", "/page/style.css", "/page/script.js"].map(|path| served.get(path).1).concat();
    assert!(!files.replace("http://www.w3.org/2000/svg", "").contains("://"), "the page needs nothing from outside");
}
