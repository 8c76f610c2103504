//! Loops in the forms that clang and rustc emit.

use super::address::{Place, constant};
use super::number;
use super::program::{Builder, POINTERS};

impl Builder {
    /// One loop, or two with one inside the other.
    pub fn nest(&mut self, nested: bool) -> String {
        let trips = if self.one_in(8) {
            let trips = self.pick(&[1, 3, 4, 16, 37, 100]);
            self.word_const(trips)
        } else {
            "(local.get $n)".into()
        };
        self.features.extend(nested.then_some("a nest"));
        self.counted(&trips, None, nested)
    }

    /// Runs a new body `trips` times. `outer` is the index of the enclosing loop.
    fn counted(&mut self, trips: &str, outer: Option<&str>, nested: bool) -> String {
        let word = self.word;
        let types = [self.theme.ty, self.pick(&[self.theme.ty, "i32", "i64"])];
        let mut place = Place {
            index: self.local(word),
            copy: 0,
            streams: (0..self.dice.roll().usize(1..=POINTERS))
                .map(|p| self.stream(p, outer))
                .collect(),
            carried: types.map(|ty| (self.local(ty), ty)).into(),
        };
        let mut text = format!("(local.set {} {})\n", place.index, self.word_const(0));
        for (local, ty) in &place.carried {
            text += &format!(
                "(local.set {local} {})\n",
                constant(ty, number(self.dice.roll()))
            );
        }
        for stream in &place.streams {
            if let Some(pointer) = &stream.pointer {
                text += &format!("(local.set {pointer} {})\n", stream.first);
            }
        }

        if nested {
            let index = &place.index;
            let triangular = format!("(local.get {index})");
            let short = self.word_const(3);
            let inner = self.pick(&["(local.get $m)", "(local.get $m)", &triangular, &short]);
            let mut body = self.counted(inner, Some(index), false);
            if self.dice.roll().bool() {
                body += &self.statement(&place);
            }
            return text + &self.repeat(&place, trips, 1, &body);
        }

        // Each copy of the body starts from the same random state.
        let (mut statements, mut copies) = (1, 1);
        // An idiom is long already, and the pass leaves long bodies alone.
        if self.idiom.is_none() || self.one_in(3) {
            statements = self.pick(&[1, 1, 1, 2, 2, 3, 4]);
            copies = self.pick(&[1, 1, 1, 2, 4, 3]);
        }
        let (dice, mut bodies) = (self.dice.clone(), Vec::new());
        for copy in 0..copies {
            place.copy = copy;
            self.dice = dice.clone();
            bodies.push(
                (0..statements)
                    .map(|_| self.statement(&place) + "\n")
                    .collect::<String>(),
            );
        }
        if copies == 1 {
            return text + &self.repeat(&place, trips, 1, &bodies[0]);
        }
        self.features.insert("an unrolled body");
        let [quotient, remainder] = if copies == 3 {
            ["div_u", "rem_u"].map(|op| format!("({word}.{op} {trips} {})", self.word_const(3)))
        } else {
            [("shr_u", copies / 2), ("and", copies - 1)]
                .map(|(op, operand)| format!("({word}.{op} {trips} {})", self.word_const(operand)))
        };
        let mut parts = [
            self.repeat(&place, &quotient, copies, &bodies.concat()),
            self.repeat(&place, &remainder, 1, &bodies[0]),
        ];
        self.dice.roll().shuffle(&mut parts);
        text + &parts.concat()
    }

    /// Runs `body`, which stands for `copies` iterations, at most `passes` times.
    ///
    /// The tested counter lands on its limit after that many steps, so the loop ends even where
    /// the counter wraps.
    fn repeat(&mut self, place: &Place, passes: &str, copies: i64, body: &str) -> String {
        let word = self.word;
        let mut steps = vec![(place.index.clone(), copies)];
        let pointers = place.streams.iter().filter(|stream| stream.stride != 0);
        steps.extend(pointers.filter_map(|s| Some((s.pointer.clone()?, s.stride * copies))));

        let mut text = String::new();
        let (counter, step) = match self.dice.roll().u8(..4) {
            0 | 1 => steps[self.dice.roll().usize(..steps.len())].clone(),
            form => {
                let counter = self.local(word);
                let (start, step) = match form {
                    2 => (
                        format!("({word}.mul {passes} {})", self.word_const(copies)),
                        -copies,
                    ),
                    _ => ("(local.get $s)".into(), self.pick(&[1, 1, -1, 4, 7])),
                };
                text += &format!("(local.set {counter} {start})\n");
                steps.push((counter.clone(), step));
                (counter, step)
            }
        };
        let limit = self.local(word);
        let distance = format!("({word}.mul {passes} {})", self.word_const(step));
        text += &format!("(local.set {limit} ({word}.add (local.get {counter}) {distance}))\n");

        let ordered = if step > 0 {
            ["lt_u", "lt_s"]
        } else {
            ["gt_u", "gt_s"]
        };
        let op = self.pick(&["ne", "ne", ordered[0], ordered[1]]);
        let more = format!("({word}.{op} (local.get {counter}) (local.get {limit}))");
        let advance = steps.iter().map(|(local, step)| {
            format!(
                "(local.set {local} ({word}.add (local.get {local}) {}))\n",
                self.word_const(*step)
            )
        });
        let advance: String = advance.collect();
        text + &if self.one_in(4) {
            format!("(block (loop (br_if 1 (i32.eqz {more}))\n{body}{advance}(br 0)))\n")
        } else {
            format!(
                "(block (br_if 0 ({word}.eqz {passes})) (loop\n{body}{advance}(br_if 0 {more})))\n"
            )
        }
    }
}
