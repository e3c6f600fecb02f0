//! The values of events, kept as small trees until the whole file has shown what their parts mean.

use std::borrow::Cow;

use super::edn::{ScanError, Scanner};
use crate::history::Symbol;
use crate::history::symbol::Symbols;

#[derive(Clone, Copy)]
pub enum Value {
    Nil,
    Atom(Symbol),
    /// A vector, a list or a set, whose items are in [`Values`]. A map is an atom.
    Collection {
        start: u32,
        length: u32,
        is_ordered: bool,
    },
}

#[derive(Default)]
pub struct Values {
    pub symbols: Symbols,
    items: Vec<Value>,
    /// The items of the collections that are being read.
    stack: Vec<Value>,
    is_json: bool,
}

impl Values {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, ..Self::default() }
    }

    /// Reads a form that a scanner has already validated. A missing form is nil.
    pub fn read(&mut self, form: Option<&[u8]>) -> Result<Value, String> {
        let Some(form) = form else { return Ok(Value::Nil) };
        self.next(&mut Scanner::new(form, self.is_json)).map_err(|error| match error {
            ScanError::Invalid(cause) => cause,
            ScanError::Incomplete => "a value is incomplete; fix it".into(),
        })
    }

    fn next(&mut self, scanner: &mut Scanner) -> Result<Value, ScanError> {
        let first = scanner.peek(0)?;
        let is_set = scanner.rest().starts_with(b"#{");
        if !(is_set || matches!(first, b'(' | b'[' | b'{')) {
            return self.atom(scanner.form(0)?);
        }
        scanner.at += 1 + usize::from(is_set);
        let bottom = self.stack.len();
        while scanner.next_item_or_close(if is_set { b'{' } else { first }, 0)? {
            let mut item = self.next(scanner)?;
            if first == b'{' {
                let pair = [item, self.next(scanner)?];
                self.stack.extend(pair);
                item = self.collect(self.stack.len() - 2, true)?;
            }
            self.stack.push(item);
        }
        let whole = self.collect(bottom, matches!(first, b'(' | b'['))?;
        Ok(if first == b'{' { Value::Atom(self.name(whole)) } else { whole })
    }

    fn collect(&mut self, bottom: usize, is_ordered: bool) -> Result<Value, ScanError> {
        let (start, length) = (self.items.len() as u32, (self.stack.len() - bottom) as u32);
        self.items.extend(self.stack.drain(bottom..));
        if u32::try_from(self.items.len()).is_err() {
            return Err(ScanError::Invalid(
                "the values have more than 2^32 parts; check a shorter history".into(),
            ));
        }
        Ok(Value::Collection { start, length, is_ordered })
    }

    /// Values are compared as text, so a string loses its quotes, and a big integer its `N` suffix.
    fn atom(&mut self, form: &[u8]) -> Result<Value, ScanError> {
        let text = str::from_utf8(form)
            .map_err(|_| ScanError::Invalid("a value is not UTF-8 text; save the file as UTF-8".into()))?;
        let content = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let text: Cow<str> = match content {
            _ if text == if self.is_json { "null" } else { "nil" } => return Ok(Value::Nil),
            Some(content) if content.contains('\\') => {
                let escaped = text.replace('\r', "").replace('\n', "\\n").replace('\t', "\\t");
                serde_json::from_str(&escaped).map_or(content.into(), Cow::Owned)
            }
            Some(content) => content.into(),
            None => {
                text.strip_suffix('N').filter(|number| number.parse::<i128>().is_ok()).unwrap_or(text).into()
            }
        };
        Ok(Value::Atom(self.symbols.intern(&text)))
    }

    pub fn items(&self, value: Value) -> Option<&[Value]> {
        let Value::Collection { start, length, .. } = value else { return None };
        Some(&self.items[start as usize..][..length as usize])
    }

    pub fn pair(&self, value: Value) -> Option<[Value; 2]> {
        let Value::Collection { is_ordered: true, .. } = value else { return None };
        self.items(value)?.try_into().ok()
    }

    /// The symbol of a value, or `None` for nil.
    pub fn symbol(&mut self, value: Value) -> Option<Symbol> {
        (!matches!(value, Value::Nil)).then(|| self.name(value))
    }

    /// The symbol of a value, where nil is the ordinary symbol `nil`.
    pub fn name(&mut self, value: Value) -> Symbol {
        match value {
            Value::Atom(symbol) => symbol,
            _ => self.symbols.intern(&self.text(value)),
        }
    }

    pub fn are_equal(&self, one: Value, other: Value) -> bool {
        match (one, other, self.pair(one).zip(self.pair(other))) {
            (Value::Atom(one), Value::Atom(other), _) => one == other,
            (Value::Nil, Value::Nil, _) => true,
            (.., Some(([a, b], [c, d]))) => self.are_equal(a, c) && self.are_equal(b, d),
            _ => self.text(one) == self.text(other),
        }
    }

    /// The canonical text of a value, which is the same for equal values.
    pub fn text(&self, value: Value) -> String {
        let is_plain =
            |text: &str| text != "nil" && !text.is_empty() && !text.contains([' ', '"', '[', ']', '{', '}']);
        let (is_ordered, items) = match value {
            Value::Nil => return "nil".into(),
            Value::Atom(symbol) if is_plain(&self.symbols[symbol]) => return self.symbols[symbol].into(),
            Value::Atom(symbol) => return format!("{:?}", &self.symbols[symbol]),
            Value::Collection { is_ordered, .. } => (is_ordered, self.items(value).unwrap_or_default()),
        };
        let mut texts = Vec::from_iter(items.iter().map(|item| self.text(*item)));
        if is_ordered {
            return format!("[{}]", texts.join(" "));
        }
        texts.sort_unstable();
        format!("#{{{}}}", texts.join(" "))
    }
}
