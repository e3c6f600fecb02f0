//! Interns names and values, so that an operation is small and compares in one instruction.

use std::hash::BuildHasher;
use std::num::NonZeroU32;
use std::ops::Index;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// A node, group, key or value of one history. Equal texts have equal symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(NonZeroU32);

/// The text of every symbol. Symbols are ordered by first appearance.
#[derive(Debug, Default)]
pub struct Symbols {
    /// All texts, concatenated. Every add has its own value, so there are too many to allocate one by one.
    texts: String,
    ends: Vec<usize>,
    known: HashTable<Symbol>,
    hasher: RandomState,
}

impl Symbols {
    pub fn intern(&mut self, text: &str) -> Symbol {
        self.find(text).unwrap_or_else(|| {
            let index = u32::try_from(self.ends.len()).expect("memory runs out before 2^32 texts");
            let symbol = Symbol(NonZeroU32::MIN.saturating_add(index));
            self.texts.push_str(text);
            self.ends.push(self.texts.len());
            let hash = |&symbol: &Symbol| self.hasher.hash_one(text_of(symbol, &self.texts, &self.ends));
            self.known.insert_unique(hash(&symbol), symbol, hash);
            symbol
        })
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.known.iter().map(|&symbol| &self[symbol])
    }

    pub fn find(&self, text: &str) -> Option<Symbol> {
        self.known.find(self.hasher.hash_one(text), |&symbol| &self[symbol] == text).copied()
    }
}

impl Index<Symbol> for Symbols {
    type Output = str;

    fn index(&self, symbol: Symbol) -> &str {
        text_of(symbol, &self.texts, &self.ends)
    }
}

fn text_of<'a>(symbol: Symbol, texts: &'a str, ends: &[usize]) -> &'a str {
    let index = symbol.0.get() as usize - 1;
    &texts[ends[..index].last().copied().unwrap_or(0)..ends[index]]
}
