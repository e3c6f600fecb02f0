//! Drives a page in headless Chromium, through the DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Tab {
    browser: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    last_id: u64,
    events: Vec<Value>,
    _profile: TempDir,
}

impl Tab {
    /// Returns once the page has loaded.
    pub fn open(page: &Path) -> Self {
        let profile = tempfile::tempdir().unwrap();
        // Chromium's own sandbox refuses root. It resolves no name, so that it makes no requests of its own.
        let script = "exec chromium --headless --no-sandbox --disable-gpu --disable-background-networking --window-size=1280,1000 \
            --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=\"$0\" --remote-debugging-pipe 3<&0 4>&1 >/dev/null 2>&1";
        let mut command = Command::new("sh");
        command.args(["-c", script]).arg(profile.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut browser = command.spawn().unwrap();
        let replies = BufReader::new(browser.stdout.take().unwrap());
        let mut tab = Self {
            browser,
            replies,
            session: Value::Null,
            last_id: 0,
            events: Vec::new(),
            _profile: profile,
        };
        let target = tab.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        tab.session =
            tab.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"]
                .take();
        for domain in ["Page", "Runtime", "Log", "Network"] {
            tab.call(&format!("{domain}.enable"), json!({}));
        }
        let spelt = page
            .as_os_str()
            .as_encoded_bytes()
            .iter()
            .map(|byte| if *byte == b'/' { "/".into() } else { format!("%{byte:02X}") });
        tab.go_to(&format!("file://{}", String::from_iter(spelt)));
        tab
    }

    /// Leaves this page for another, and returns once that has loaded.
    pub fn go_to(&mut self, url: &str) {
        let has_loaded = format!(
            "location.href != {} && document.readyState == 'complete'",
            self.evaluate("location.href")
        );
        self.call("Page.navigate", json!({"url": url}));
        while self.evaluate(&has_loaded) != true {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": params});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.browser.stdin.as_mut().unwrap(), "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has ended");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.last_id {
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let mut outcome = self.call(
            "Runtime.evaluate",
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true}),
        );
        assert!(outcome["exceptionDetails"].is_null(), "{expression}: {outcome}");
        outcome["result"]["value"].take()
    }

    /// What a reader sees in the elements that a selector finds.
    pub fn text(&mut self, selector: &str) -> String {
        let all = format!(
            "[...document.querySelectorAll({})].map(found => found.innerText).join('\\n')",
            json!(selector)
        );
        self.evaluate(&all).as_str().unwrap().to_owned()
    }

    /// Sends a mouse event at a point of an element, given as fractions of its width and height.
    pub fn mouse(&mut self, kind: &str, selector: &str, (across, down): (f64, f64)) {
        let find = format!(
            "(found => (found.scrollIntoView({{block: 'nearest'}}), found.getBoundingClientRect().toJSON()))(document.querySelector({}))",
            json!(selector)
        );
        let area = self.evaluate(&find);
        let at = |start: &str, size: &str, part: f64| {
            area[start].as_f64().unwrap() + area[size].as_f64().unwrap() * part
        };
        let (x, y) = (at("x", "width", across), at("y", "height", down));
        self.call(
            "Input.dispatchMouseEvent",
            json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1}),
        );
    }

    pub fn click(&mut self, selector: &str) {
        self.mouse("mousePressed", selector, (0.5, 0.5));
        self.mouse("mouseReleased", selector, (0.5, 0.5));
    }

    pub fn press(&mut self, key: &str) {
        self.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": key}));
    }

    /// Fails if the page has logged anything, thrown anything, or asked for anything but itself.
    #[track_caller]
    pub fn assert_no_errors_or_requests(&mut self) {
        self.evaluate("new Promise(requestAnimationFrame)");
        let of = |method: &'static str| self.events.iter().filter(move |event| event["method"] == method);
        let complaints = ["Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"]
            .into_iter()
            .flat_map(of);
        assert_eq!(Vec::from_iter(complaints), Vec::<&Value>::new());
        let urls =
            of("Network.requestWillBeSent").map(|event| event["params"]["request"]["url"].as_str().unwrap());
        let urls = Vec::from_iter(urls.filter(|url| !url.starts_with("data:")));
        assert!(urls.len() == 1 && urls[0].starts_with("file://"), "{urls:?}");
    }
}

impl Drop for Tab {
    /// Chromium ends when its pipe closes.
    fn drop(&mut self) {
        drop(self.browser.stdin.take());
        _ = std::io::copy(&mut self.replies, &mut std::io::sink());
        _ = self.browser.wait();
    }
}
