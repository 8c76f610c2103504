//! Patterns, extents and dependences, against every address that a small nest touches.

mod edges;

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use clif_scev::{Access, Assuming, Cond, Dependence, Distance, Scev, overlapping_distances};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{I8, I32, I64};
use fastrand::Rng;

use crate::support::{analyze, arguments, first_loop, parse};

/// The parameters that follow the two pointers.
const START: usize = 2;
const N: usize = 3;
const M: usize = 4;
const K: usize = 5;

/// A sum of scaled products of variables: the parameters, then the counters of the open loops.
type Sum = Vec<(i64, Vec<usize>)>;

enum Item {
    Loop {
        count: Sum,
        tests_first: bool,
        body: Vec<Item>,
    },
    Access {
        id: usize,
        pointer: usize,
        index: Sum,
        offset: i64,
        bytes: i64,
        store: bool,
    },
}

struct Nest {
    address: Type,
    index: Type,
    signed: bool,
    root: Item,
}

/// What the accesses of one nest have in common, so that they often meet.
struct Shape {
    element: i64,
    row: Sum,
    strides: Vec<Sum>,
    accesses: usize,
}

impl Shape {
    fn stride(&self, rng: &mut Rng, depth: usize) -> Sum {
        match (rng.u32(..12), depth) {
            (0, _) => vec![],
            (1, _) => vec![(rng.i64(-3..=3), vec![])],
            (2, _) => vec![(
                rng.choice([1, 64, 1 << 30, 1 << 31, 1 << 60, i64::MIN])
                    .unwrap(),
                vec![],
            )],
            (3, _) => [self.row.clone(), vec![(1, vec![])]].concat(),
            (4, _) => times(&self.row, rng.i64(-2..=2), None),
            (5, 0) => times(&self.row, 1, Some(M)),
            (5..=9, 0) => self.row.clone(),
            _ => vec![(1, vec![])],
        }
    }

    fn access(&mut self, rng: &mut Rng, depth: usize) -> Item {
        let mut index = vec![(rng.i64(-1..=1), vec![])];
        for level in 0..depth {
            let own = self.stride(rng, level);
            let stride = if rng.u32(..6) == 0 {
                &own
            } else {
                &self.strides[level]
            };
            index.extend(times(stride, 1, Some(K + 1 + level)));
        }
        match rng.u32(..8) {
            0 => index.push((1, vec![K])),
            1 | 2 => index.extend(times(&self.row, rng.i64(-1..=1), None)),
            _ => {}
        }
        self.accesses += 1;
        let is_odd = rng.u32(..4) == 0;
        Item::Access {
            id: self.accesses - 1,
            pointer: usize::from(rng.u32(..10) == 0),
            index: [times(&index, self.element, None), vec![(1, vec![START])]].concat(),
            offset: if is_odd { rng.i64(-9..=9) } else { 0 },
            bytes: if is_odd {
                1 << rng.u32(..4)
            } else {
                self.element
            },
            store: rng.u32(..3) > 0,
        }
    }

    fn nest(&mut self, rng: &mut Rng, depth: usize, deepest: usize) -> Item {
        let outer = vec![K + depth];
        let count = match rng.u32(..if depth == 0 { 6 } else { 8 }) {
            0..=2 => vec![(rng.i64(1..=5), vec![])],
            3 | 4 => vec![(1, vec![N])],
            5 => vec![(1, vec![M]), (rng.i64(-1..=1), vec![])],
            6 => vec![(1, outer), (rng.i64(0..=1), vec![])],
            _ => vec![(1, vec![N]), (-1, outer)],
        };
        let mut body = Vec::new();
        for position in 0..rng.u32(1..=3) {
            body.push(
                if depth < deepest && (position == 0) != (rng.u32(..4) == 0) {
                    self.nest(rng, depth + 1, deepest)
                } else {
                    self.access(rng, depth + 1)
                },
            );
        }
        Item::Loop {
            count,
            tests_first: rng.bool(),
            body,
        }
    }
}

fn times(sum: &Sum, scale: i64, variable: Option<usize>) -> Sum {
    let term = |(c, factors): &(i64, Vec<usize>)| {
        (
            c.wrapping_mul(scale),
            factors.iter().copied().chain(variable).collect(),
        )
    };
    sum.iter().map(term).collect()
}

fn generate(rng: &mut Rng) -> Nest {
    let row = match rng.u32(..5) {
        0 | 1 => vec![(rng.i64(2..=9), vec![])],
        2 => vec![(1, vec![N]), (2, vec![])],
        _ => vec![(1, vec![N])],
    };
    let deepest = rng.usize(..3);
    let mut shape = Shape {
        element: 1 << rng.u32(..4),
        row,
        strides: Vec::new(),
        accesses: 0,
    };
    shape.strides = (0..3)
        .map(|depth| shape.stride(rng, depth.max(usize::from(deepest == 0))))
        .collect();
    let types = [(I64, I64), (I64, I32), (I64, I8), (I32, I32), (I32, I8)];
    let (address, index) = rng.choice(types).unwrap();
    Nest {
        address,
        index,
        signed: rng.bool(),
        root: shape.nest(rng, 0, deepest),
    }
}

fn wrap(ty: Type, x: i64, signed: bool) -> i64 {
    let spare = 64 - ty.bits();
    if signed {
        x << spare >> spare
    } else {
        ((x as u64) << spare >> spare) as i64
    }
}

struct Writer<'a> {
    nest: &'a Nest,
    text: String,
    next: usize,
    variables: Vec<usize>,
}

impl Writer<'_> {
    fn fresh(&mut self) -> usize {
        self.next += 1;
        self.next
    }

    fn line(&mut self, line: String) {
        writeln!(self.text, "{line}").unwrap();
    }

    fn value(&mut self, inst: String) -> usize {
        let value = self.fresh();
        self.line(format!("v{value} = {inst}"));
        value
    }

    fn constant(&mut self, c: i64) -> usize {
        let ty = self.nest.index;
        self.value(format!("iconst.{ty} {}", wrap(ty, c, true)))
    }

    fn sum(&mut self, sum: &Sum) -> usize {
        let mut total = self.constant(0);
        for (c, factors) in sum {
            let mut term = self.constant(*c);
            for &factor in factors {
                term = self.value(format!("imul v{term}, v{}", self.variables[factor]));
            }
            total = self.value(format!("iadd v{total}, v{term}"));
        }
        total
    }

    fn item(&mut self, item: &Item) {
        let Nest {
            address,
            index: ty,
            signed,
            ..
        } = *self.nest;
        match item {
            Item::Loop {
                count,
                tests_first,
                body,
            } => {
                let (count, zero, one) = (self.sum(count), self.constant(0), self.constant(1));
                let [header, inside, after, i] = [(); 4].map(|()| self.fresh());
                self.line(format!(
                    "jump block{header}(v{zero})\nblock{header}(v{i}: {ty}):"
                ));
                if *tests_first {
                    let test = self.value(format!("icmp slt v{i}, v{count}"));
                    self.line(format!(
                        "brif v{test}, block{inside}, block{after}\nblock{inside}:"
                    ));
                }
                self.variables.push(i);
                body.iter().for_each(|item| self.item(item));
                self.variables.pop();
                let next = self.value(format!("iadd v{i}, v{one}"));
                if *tests_first {
                    self.line(format!("jump block{header}(v{next})"));
                } else {
                    let test = self.value(format!("icmp slt v{next}, v{count}"));
                    self.line(format!(
                        "brif v{test}, block{header}(v{next}), block{after}"
                    ));
                }
                self.line(format!("block{after}:"));
            }
            Item::Access {
                pointer,
                index,
                offset,
                bytes,
                store,
                ..
            } => {
                let mut index = self.sum(index);
                if ty != address {
                    let extend = if signed { "sextend" } else { "uextend" };
                    index = self.value(format!("{extend}.{address} v{index}"));
                }
                let at = self.value(format!("iadd v{pointer}, v{index}"));
                if *store {
                    let data = self.value(format!("iconst.i{} 0", 8 * bytes));
                    self.line(format!("store v{data}, v{at}{offset:+}"));
                } else {
                    self.value(format!("load.i{} v{at}{offset:+}", 8 * bytes));
                }
            }
        }
    }
}

/// One run of an access.
struct Event {
    id: usize,
    iterations: Vec<i64>,
    address: i64,
    bytes: i64,
}

impl Nest {
    fn clif(&self) -> String {
        let Nest {
            address: a,
            index: i,
            ..
        } = self;
        let text = format!(
            "function %nest({a}, {a}, {i}, {i}, {i}, {i}) {{
            block0(v0: {a}, v1: {a}, v2: {i}, v3: {i}, v4: {i}, v5: {i}):\n"
        );
        let mut writer = Writer {
            nest: self,
            text,
            next: K,
            variables: (0..=K).collect(),
        };
        writer.item(&self.root);
        writer.text + "return\n}"
    }

    fn run(&self, item: &Item, variables: &mut Vec<i64>, events: &mut Vec<Event>) {
        let value = |sum: &Sum, variables: &[i64]| {
            let terms = sum.iter().map(|(c, factors)| {
                factors
                    .iter()
                    .fold(*c, |p, &f| p.wrapping_mul(variables[f]))
            });
            terms.fold(0, i64::wrapping_add)
        };
        match item {
            Item::Loop {
                count,
                tests_first,
                body,
            } => {
                for i in 0..value(count, variables).max(i64::from(!tests_first)) {
                    variables.push(i);
                    body.iter()
                        .for_each(|item| self.run(item, variables, events));
                    variables.pop();
                }
            }
            Item::Access {
                id,
                pointer,
                index,
                offset,
                bytes,
                ..
            } => {
                let index = wrap(self.index, value(index, variables), self.signed);
                events.push(Event {
                    id: *id,
                    iterations: variables[K + 1..].to_vec(),
                    address: variables[*pointer]
                        .wrapping_add(index)
                        .wrapping_add(*offset),
                    bytes: *bytes,
                });
            }
        }
    }

    /// Often near an end of the address space or of the index's type.
    fn arguments(&self, rng: &mut Rng) -> Vec<i64> {
        let near_end = |rng: &mut Rng, ty: Type| {
            rng.choice([0i64, 1 << (ty.bits() - 2), 1 << (ty.bits() - 1)])
                .unwrap()
                .wrapping_add(rng.i64(-40..40))
        };
        let pointer = near_end(rng, self.address);
        let mut args = vec![
            pointer,
            pointer.wrapping_add(rng.i64(-4..4) << rng.u32(..4)),
        ];
        args.extend([
            near_end(rng, self.index),
            rng.i64(-1..=6),
            rng.i64(0..=5),
            rng.i64(-4..=4),
        ]);
        args
    }
}

type Tally = BTreeMap<String, usize>;
type Answers = Vec<((usize, usize), Assuming<Dependence>)>;

fn holds(scev: &Scev, conds: &[Cond], args: &[i64]) -> bool {
    // The leaves are parameters alone, or else a guard could not test them.
    conds
        .iter()
        .all(|&cond| scev.exprs.evaluate_cond(cond, &arguments(args)).unwrap())
}

fn count(tally: &mut Tally, what: &str) {
    *tally.entry(what.into()).or_default() += 1;
}

fn check_access(
    scev: &mut Scev,
    access: &Access,
    args: &[i64],
    events: &[&Event],
    tally: &mut Tally,
) -> Result<(), String> {
    let (Ok(pattern), extent) = (&access.pattern, scev.extent(access)) else {
        return Ok(());
    };
    if events.is_empty() || !holds(scev, &pattern.assumptions, args) {
        return Ok(());
    }
    count(
        tally,
        if pattern.assumptions.is_empty() {
            "pattern"
        } else {
            "assumed pattern"
        },
    );
    let value = |e| scev.exprs.evaluate(e, &arguments(args)).unwrap();
    let ty = scev.exprs.ty(pattern.value.base);
    let extent = extent
        .ok()
        .filter(|extent| holds(scev, &extent.assumptions, args));
    if extent.is_some() {
        count(tally, "extent");
    }
    for event in events {
        let mut address = value(pattern.value.base);
        for (level, &i) in pattern.value.levels.iter().zip(&event.iterations) {
            address = address.wrapping_add(value(level.stride).wrapping_mul(i));
            let last = level
                .last
                .as_ref()
                .filter(|last| holds(scev, &last.assumptions, args));
            if last.is_some_and(|last| i as u64 > value(last.value) as u64) {
                return Err(format!("access {} runs on iteration {i}", event.id));
            }
        }
        let is_outside = extent.as_ref().is_some_and(|extent| {
            let offset = wrap(
                ty,
                event.address.wrapping_sub(value(extent.value.start)),
                false,
            );
            i128::from(offset as u64) + i128::from(event.bytes) > value(extent.value.bytes).into()
        });
        if wrap(ty, address.wrapping_sub(event.address), false) != 0
            || i64::from(access.bytes) != event.bytes
            || is_outside
        {
            return Err(format!(
                "access {} is elsewhere on {:?}",
                event.id, event.iterations
            ));
        }
    }
    Ok(())
}

/// The iterations of each two runs that share a byte, by the accesses that they are of.
fn collisions(address: Type, events: &[Event]) -> HashMap<(usize, usize), Vec<[&[i64]; 2]>> {
    let mut bytes: HashMap<i64, Vec<&Event>> = HashMap::new();
    for event in events {
        for byte in 0..event.bytes {
            let at = wrap(address, event.address.wrapping_add(byte), false);
            bytes.entry(at).or_default().push(event);
        }
    }
    let mut pairs: HashMap<_, Vec<_>> = HashMap::new();
    for sharing in bytes.values() {
        for (a, b) in sharing
            .iter()
            .flat_map(|a| sharing.iter().map(move |b| (*a, *b)))
        {
            if !std::ptr::eq(a, b) {
                pairs
                    .entry((a.id, b.id))
                    .or_default()
                    .push([&a.iterations[..], &b.iterations[..]]);
            }
        }
    }
    pairs
}

fn check_pairs(
    scev: &Scev,
    nest: &Nest,
    answers: &Answers,
    args: &[i64],
    events: &[Event],
    tally: &mut Tally,
) -> Result<(), String> {
    let collisions = collisions(nest.address, events);
    for (pair, answer) in answers {
        let runs = |id| events.iter().any(|event| event.id == id);
        if !runs(pair.0) || !runs(pair.1) || !holds(scev, &answer.assumptions, args) {
            continue;
        }
        let met = collisions.get(pair).map_or(&[][..], |met| met);
        let levels = match &answer.value {
            Dependence::None(reason) if met.is_empty() => {
                count(tally, &format!("{reason}"));
                continue;
            }
            Dependence::None(_) => return Err(format!("{pair:?} meet on {:?}", met[0])),
            Dependence::Distances(_) if met.is_empty() => continue,
            Dependence::Distances(levels) => levels,
        };
        for (k, &(_, distance)) in levels.iter().enumerate() {
            let allows = |d: i64| match distance {
                Distance::Exactly(e) => scev.exprs.evaluate(e, &arguments(args)) == Some(d),
                Distance::Direction {
                    less,
                    equal,
                    greater,
                } => [greater, equal, less][(d.signum() + 1) as usize],
            };
            if let Some(met) = met.iter().find(|[i, j]| !allows(j[k] - i[k])) {
                return Err(format!("{pair:?} meet on {met:?}, against {answer:?}"));
            }
            count(
                tally,
                match distance {
                    Distance::Exactly(e) if scev.exprs.as_const(e).is_none() => "symbolic distance",
                    Distance::Exactly(_) if levels.len() > 1 && !answer.assumptions.is_empty() => {
                        "assumed distance in a nest"
                    }
                    Distance::Exactly(_) => "constant distance",
                    Distance::Direction {
                        less: true,
                        equal: true,
                        greater: true,
                    } => "any direction",
                    Distance::Direction { .. } => "direction",
                },
            );
        }
    }
    Ok(())
}

/// Checks every answer about `nest` on each of `inputs`.
fn check_nest(seed: u64, nest: &Nest, inputs: impl Iterator<Item = Vec<i64>>, tally: &mut Tally) {
    let func = parse(&nest.clif());
    analyze(&func, |scev| {
        let mut accesses = scev.accesses(first_loop(scev));
        accesses.sort_by_key(|access| access.inst);
        let mut answers = Answers::new();
        for (i, a) in accesses.iter().enumerate() {
            for (j, b) in accesses
                .iter()
                .enumerate()
                .filter(|(_, b)| a.writes || b.writes)
            {
                answers.extend(scev.dependence(a, b).map(|answer| ((i, j), answer)));
            }
        }
        for mut args in inputs {
            let mut events = Vec::new();
            nest.run(&nest.root, &mut args, &mut events);
            let mut outcome = check_pairs(scev, nest, &answers, &args, &events, tally);
            for (id, access) in accesses.iter().enumerate() {
                let own: Vec<_> = events.iter().filter(|event| event.id == id).collect();
                outcome = outcome.and(check_access(scev, access, &args, &own, tally));
            }
            if let Err(error) = outcome {
                panic!(
                    "seed {seed}, {args:?}: {error}\n{func}\n{}",
                    clif_scev::report(&func)
                );
            }
        }
    });
}

fn check_nests(seeds: std::ops::Range<u64>) {
    let mut tally = Tally::new();
    for seed in seeds {
        let rng = &mut Rng::with_seed(seed);
        let nest = generate(rng);
        check_nest(seed, &nest, (0..8).map(|_| nest.arguments(rng)), &mut tally);
    }
    println!("{tally:#?}");
    // Each kind of answer was put to the test.
    assert_eq!(tally.len(), 11, "{tally:#?}");
    assert!(tally.values().all(|&checked| checked >= 100), "{tally:#?}");
}

sweep!(answers_hold_on_small_nests, 2);
fn answers_hold_on_small_nests(stride: usize) {
    check_nests(0..1500 / stride as u64);
}

#[test]
#[ignore = "slow"]
fn answers_hold_on_many_small_nests() {
    check_nests(1500..40_000);
}

#[test]
fn overlapping_distances_are_exact() {
    for stride in -9..=9 {
        for distance in -30..=30 {
            for bytes in [[1, 1], [1, 8], [4, 2], [4, 4], [16, 3]] {
                let overlaps = |d: &i64| {
                    (0..bytes[1])
                        .any(|byte| (0..bytes[0]).contains(&(distance + stride * d + byte)))
                };
                let found = overlapping_distances(stride, distance, bytes, -3..=5);
                assert!(found.clone().is_none_or(|range| !range.is_empty()));
                assert!(found.into_iter().flatten().eq((-3..=5).filter(overlaps)));
            }
        }
    }
    let all = i64::MIN..=i64::MAX;
    assert_eq!(
        overlapping_distances(i64::MIN, i64::MIN, [1, 1], all),
        Some(-1..=-1)
    );
}
