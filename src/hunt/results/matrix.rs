//! The matrix of moments, faults and roles in a hunt's result, and its table in the summary.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// One moment in one situation. Each cell is a fault and the role that it hits, such as `crash sender`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MatrixRow {
    pub situation: String,
    pub moment: String,
    pub covered: BTreeSet<String>,
    /// The cells that only an earlier hunt with the same corpus has covered.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub earlier: BTreeSet<String>,
    pub empty: BTreeSet<String>,
}

impl MatrixRow {
    /// Makes one row of those with the same situation and moment. A cell is covered if it is in any of them.
    pub fn merged(rows: impl Iterator<Item = Self>) -> Vec<Self> {
        let (mut merged, mut places) = (Vec::<Self>::new(), BTreeMap::new());
        for Self { situation, moment, covered, earlier, empty } in rows {
            let place = *places.entry((situation.clone(), moment.clone())).or_insert(merged.len());
            if place == merged.len() {
                merged.push(Self { situation, moment, ..Self::default() });
            }
            let row = &mut merged[place];
            row.covered.extend(covered);
            row.earlier = &(&row.earlier | &earlier) - &row.covered;
            row.empty = &(&(&row.empty | &empty) - &row.covered) - &row.earlier;
        }
        merged
    }

    fn cells(&self) -> impl Iterator<Item = (&str, bool)> {
        let all = [(&self.covered, true), (&self.earlier, false), (&self.empty, false)].into_iter();
        all.flat_map(|(cells, is_covered)| {
            cells.iter().map(move |cell| (cell.split(' ').next().unwrap_or_default(), is_covered))
        })
    }
}

/// One line on how much of the matrix was covered, unless there is none.
pub fn headline(rows: &[MatrixRow]) -> Option<String> {
    let sum = |cells: fn(&MatrixRow) -> usize| rows.iter().map(cells).sum::<usize>();
    let (covered, earlier, empty) =
        (sum(|it| it.covered.len()), sum(|it| it.earlier.len()), empty_cells(rows));
    let all = Some(covered + earlier + empty).filter(|all| *all > 0)?;
    let earlier = if earlier > 0 { format!(", {earlier} more in earlier hunts") } else { String::new() };
    Some(format!(
        "beyond the ready-made rounds, faults were aimed at {covered} of {all} combinations of moment, fault and \
         role{earlier}; `covered.matrix` in hunt.json lists the {empty} that are untried"
    ))
}

pub fn empty_cells(rows: &[MatrixRow]) -> usize {
    rows.iter().map(|row| row.empty.len()).sum()
}

/// The [`grid`] as lines for a terminal.
pub fn table(rows: &[MatrixRow]) -> Vec<String> {
    let line = |cells: &Vec<String>| {
        format!("{:<12}{}", cells[0], String::from_iter(cells[1..].iter().map(|cell| format!("{cell:>10}"))))
    };
    grid(rows).iter().map(line).collect()
}

/// A head with the situations, and then a row for each fault with how many of its cells were covered in each.
pub fn grid(rows: &[MatrixRow]) -> Vec<Vec<String>> {
    let (mut situations, mut counts) = (Vec::new(), BTreeMap::<&str, BTreeMap<&str, (usize, usize)>>::new());
    for row in rows {
        situations.extend(Some(&*row.situation).filter(|situation| !situations.contains(situation)));
        for (fault, is_covered) in row.cells() {
            let (covered, all) = counts.entry(fault).or_default().entry(&row.situation).or_default();
            (*covered, *all) = (*covered + usize::from(is_covered), *all + 1);
        }
    }
    let line = |head: &str, cell: &dyn Fn(&str) -> String| {
        Vec::from_iter(
            [head.to_owned()].into_iter().chain(situations.iter().map(|situation| cell(situation))),
        )
    };
    let lines = counts.iter().map(|(fault, row)| {
        line(fault, &|situation| {
            row.get(situation).map_or("-".to_owned(), |(covered, all)| format!("{covered}/{all}"))
        })
    });
    (!counts.is_empty()).then(|| line("", &str::to_owned)).into_iter().chain(lines).collect()
}
