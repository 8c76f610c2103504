//! The form as text. `docs/architecture.md` explains the notation.
//!
//! Nodes are numbered in the order in which they are printed, and an operation is printed ahead of
//! the first item that needs it. Constants, affines and the original's values stand inline.

use super::{Access, Affine, Claim, Def, Form, Imm, Item, Node, Op, Phi, Way};
use clif_scev::Expr;
use rustc_hash::FxHashMap;
use std::fmt::{self, Display};

impl Form {
    pub fn display(&self, items: &[Item]) -> impl Display {
        fmt::from_fn(move |f| {
            let mut printer = Printer {
                form: self,
                numbers: FxHashMap::default(),
                text: String::new(),
                depth: 0,
            };
            printer.items(items);
            f.write_str(&printer.text)
        })
    }
}

struct Printer<'a> {
    form: &'a Form,
    numbers: FxHashMap<Node, usize>,
    text: String,
    depth: usize,
}

impl Printer<'_> {
    fn line(&mut self, text: String) {
        self.text += &format!("{:1$}{text}\n", "", 4 * self.depth);
    }

    fn number(&mut self, node: Node) -> String {
        let next = self.numbers.len();
        format!("n{}", self.numbers.entry(node).or_insert(next))
    }

    fn node(&mut self, node: Node) -> String {
        match self.form.def(node) {
            Def::Outer(value) => value.to_string(),
            Def::Start(index) => format!("start{index}"),
            Def::Affine(a) => self.affine(a),
            Def::Op(op) if !self.numbers.contains_key(&node) => {
                let (text, name) = (self.op(op), self.number(node));
                self.line(format!("{name}: {} = {text}", self.form.ty(node)));
                name
            }
            _ => self.number(node),
        }
    }

    fn nodes(&mut self, nodes: impl IntoIterator<Item = Node>) -> String {
        Vec::from_iter(nodes.into_iter().map(|node| self.node(node))).join(", ")
    }

    fn op(&mut self, op: &Op) -> String {
        let imm = match op.imm {
            Imm::None | Imm::Flags(_) => String::new(),
            Imm::Int(cc) => cc.to_string(),
            Imm::Float(cc) => cc.to_string(),
            Imm::Lane(n) | Imm::Nth(n) => format!("#{n}"),
            Imm::Bytes(bytes) => format!("{:#x}", u128::from_le_bytes(bytes)),
            Imm::Code(code) => code.to_string(),
            Imm::Slot(slot) => slot.to_string(),
            Imm::Global(global) => global.to_string(),
            Imm::Func(func) => func.to_string(),
        };
        let mut words = vec![
            op.opcode.to_string(),
            imm,
            self.nodes(op.args.iter().copied()),
        ];
        words.retain(|word| !word.is_empty());
        words.join(" ")
    }

    fn expr(&mut self, e: Expr) -> String {
        let (form, mut names) = (self.form, FxHashMap::default());
        form.each_symbol(e, &mut |_, node| _ = names.insert(node.0, self.node(node)));
        form.exprs
            .display_with(e, &|symbol| &names[&symbol])
            .to_string()
    }

    fn affine(&mut self, a: &Affine) -> String {
        let base = self.expr(a.base);
        a.strides.iter().fold(base, |start, &(level, stride)| {
            format!("{{{start},+,{}}}<L{}>", self.expr(stride), level.0)
        })
    }

    fn access(&mut self, access: &Access) -> String {
        let mut text = format!("{} [{}]", access.ty, self.node(access.addr));
        if let Some(guard) = access.spectre {
            let [index, bound] = [guard.index, guard.bound].map(|node| self.node(node));
            text += &format!(" null if {index} {} {bound}", guard.cc);
        }
        text + if access.faults { " may fault" } else { "" }
    }

    fn condition(&mut self, cond: Node, holds: bool) -> String {
        format!("{}{}", if holds { "" } else { "not " }, self.node(cond))
    }

    /// `name = `, if there are any results.
    fn results(&mut self, item: &Item) -> String {
        let mut results = Vec::new();
        item.each_result(&mut |result| results.push(self.number(result)));
        if results.is_empty() {
            String::new()
        } else {
            results.join(", ") + " = "
        }
    }

    fn items(&mut self, items: &[Item]) {
        items.iter().for_each(|item| self.item(item));
    }

    /// Prints `items`, then the `word` that passes the `last` nodes on.
    fn inside(&mut self, items: &[Item], word: &str, last: impl Iterator<Item = Node>) {
        self.depth += 1;
        self.items(items);
        let last = self.nodes(last);
        if !last.is_empty() {
            self.line(format!("{word} {last}"));
        }
        self.depth -= 1;
    }

    fn body(&mut self, item: &Item, head: String, phis: &[Phi], body: &[Item]) {
        let phi = |phi: &Phi| {
            let init = self.node(phi.init);
            format!("{} = {init}", self.number(phi.node))
        };
        let (starts, results) = (Vec::from_iter(phis.iter().map(phi)), self.results(item));
        self.line(format!("{results}{head} ({}) {{", starts.join(", ")));
        self.inside(body, "next", phis.iter().map(|phi| phi.next));
        self.line("}".into());
    }

    fn item(&mut self, item: &Item) {
        let text = match *item {
            Item::Load { ref access, .. } => {
                let invariant = if self.form.is_hoisted(item) {
                    "invariant "
                } else {
                    ""
                };
                format!("{invariant}load.{}", self.access(access))
            }
            Item::Store { value, ref access } => {
                format!("store.{} = {}", self.access(access), self.node(value))
            }
            Item::Trap { ref op, .. } => self.op(op),
            Item::Exit {
                cond,
                when,
                way,
                ref args,
            } => {
                let way = match way {
                    Way::Decline => "decline",
                    Way::Resume => "resume",
                    Way::Edge(..) => "exit",
                    Way::Fail(..) => "fail",
                    Way::Slow(..) => "slow",
                    Way::Break => "break",
                };
                let cond = self.condition(cond, when);
                format!("{way}({}) if {cond}", self.nodes(args.iter().copied()))
            }
            Item::Assume(ref claim, why) => {
                let claim = match *claim {
                    Claim::NotNegative(ref a) => format!("{} >= 0", self.affine(a)),
                    Claim::Test(cond, holds) => self.condition(cond, holds),
                    Claim::Entered(e) => format!("{} >= 0 to get here", self.expr(e)),
                };
                format!("assume {claim}  ; {}", format!("{why:?}").to_lowercase())
            }
            Item::If {
                cond,
                ref arms,
                ref merges,
                ..
            } => {
                let (cond, results) = (self.node(cond), self.results(item));
                let heads = [format!("{results}if {cond} {{"), "} else {".into()];
                for (i, head) in heads.into_iter().enumerate() {
                    self.line(head);
                    self.inside(&arms[i], "give", merges.iter().map(|merge| merge.values[i]));
                }
                return self.line("}".into());
            }
            Item::Repeat(ref r) => {
                return self.body(item, format!("repeat L{}", r.level.0), &r.phis, &r.body);
            }
            Item::Loop(ref l) => {
                let head = format!(
                    "for L{} to {} by {}",
                    l.level.0,
                    self.node(l.count),
                    l.width
                );
                return self.body(item, head, &l.phis, &l.body);
            }
        };
        let results = self.results(item);
        self.line(results + &text);
    }
}
