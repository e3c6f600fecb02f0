//! Names and values stored once, so that an operation is small and compares in one instruction.

use std::num::NonZeroU32;
use std::ops::Index;
use std::sync::Arc;

use foldhash::HashMap;

/// A node, group, key or value of one history. Equal texts have equal symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(NonZeroU32);

/// The text of every symbol. Symbols are ordered by first appearance.
#[derive(Debug, Default)]
pub struct Symbols {
    texts: Vec<Arc<str>>,
    known: HashMap<Arc<str>, Symbol>,
}

impl Symbols {
    pub fn intern(&mut self, text: &str) -> Symbol {
        self.find(text).unwrap_or_else(|| {
            let index = u32::try_from(self.texts.len()).expect("memory ends before 2^32 texts");
            let symbol = Symbol(NonZeroU32::MIN.saturating_add(index));
            let text = Arc::<str>::from(text);
            self.texts.push(text.clone());
            self.known.insert(text, symbol);
            symbol
        })
    }

    pub fn find(&self, text: &str) -> Option<Symbol> {
        self.known.get(text).copied()
    }
}

impl Index<Symbol> for Symbols {
    type Output = str;

    fn index(&self, symbol: Symbol) -> &str {
        &self.texts[symbol.0.get() as usize - 1]
    }
}
