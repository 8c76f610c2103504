//! Lowers statements: branches, loops, exits and failing checks.

use super::Lowering;
use crate::ast::{Edge, Exit, Expr, Failure, Loop, Node, Op, Stmt, Tested};
use cranelift_codegen::ir::condcodes::CondCode;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, ExceptionTableData, ExceptionTableItem, InstBuilder, JumpTableData,
    TrapCode, Value,
};

/// A loop that is being lowered.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    source: &'a Loop,
    header: Block,
    exit: Block,
}

/// A lowered condition: its value, and whether that is the complement.
#[derive(Clone, Copy)]
struct Condition(Value, bool);

impl<'a> Lowering<'a> {
    pub(super) fn statements(&mut self, list: &'a [Stmt]) {
        for stmt in list {
            if self.open {
                self.statement(stmt);
            }
        }
    }

    fn statement(&mut self, stmt: &'a Stmt) {
        match stmt {
            Stmt::Set(var, value) => {
                let value = self.value(value);
                self.set(*var, value);
            }
            Stmt::Store(place, value) => self.store(place, value),
            Stmt::If {
                when,
                then,
                otherwise,
                cold,
            } => {
                let [first, second, join] = [(); 3].map(|()| self.b.create_block());
                if *cold {
                    self.b.set_cold_block(first);
                }
                let condition = self.condition(when);
                self.branch(
                    condition,
                    first,
                    if otherwise.is_empty() { join } else { second },
                );
                for (block, arm) in [(first, then), (second, otherwise)] {
                    self.resume(block);
                    self.statements(arm);
                    self.jump(join);
                }
                self.resume(join);
            }
            Stmt::Loop(source) => self.repeat(source),
            Stmt::Leave(when, exit) => self.leave(when.as_ref(), *exit),
            Stmt::Graph(nodes) => self.graph(nodes),
        }
    }

    fn repeat(&mut self, source: &'a Loop) {
        let [header, exit] = [(); 2].map(|()| self.b.create_block());
        for var in &source.carried {
            self.b.append_block_param(header, var.ty);
        }
        self.loops.push(Frame {
            source,
            header,
            exit,
        });
        if source.tested == Tested::Guarded {
            let condition = self.condition(&source.proceed);
            self.branch(condition, header, exit);
        } else {
            self.jump(header);
        }
        self.resume(header);
        for (n, &var) in source.carried.iter().enumerate() {
            self.set(var, self.b.block_params(header)[n]);
        }
        let split = match source.tested {
            Tested::Top => Some(0),
            Tested::Middle(n) => Some(n.min(source.body.len())),
            _ => None,
        };
        let (first, rest) = source.body.split_at(split.unwrap_or(0));
        self.statements(first);
        if split.is_some() && self.open {
            let (condition, next) = (self.condition(&source.proceed), self.b.create_block());
            self.branch(condition, next, exit);
            self.resume(next);
        }
        self.statements(rest);
        if self.open {
            self.latch();
        }
        self.loops.pop();
        self.resume(exit);
    }

    /// Steps the innermost loop and goes round.
    fn latch(&mut self) {
        let Frame {
            source,
            header,
            exit,
        } = self.loops[self.loops.len() - 1];
        let early = (source.tested == Tested::BeforeStep).then(|| self.condition(&source.proceed));
        self.statements(&source.step);
        if matches!(source.tested, Tested::Top | Tested::Middle(_)) {
            return self.jump(header);
        }
        let condition = early.unwrap_or_else(|| self.condition(&source.proceed));
        self.branch(condition, header, exit);
    }

    fn leave(&mut self, when: Option<&Expr>, exit: Exit) {
        if let Exit::Fail(failure) = exit {
            let when = when.cloned().unwrap_or(Expr::constant(I8, 1));
            let Condition(value, complement) = self.condition(&when);
            return self.check(value, complement, failure, TrapCode::unwrap_user(1));
        }
        let outward = if let Exit::Break(n) = exit { n } else { 0 };
        let frame = self.loops.iter().rev().nth(outward).copied();
        let [taken, next] = [(); 2].map(|()| self.b.create_block());
        if let Some(when) = when {
            let direct = frame
                .filter(|_| exit != Exit::Continue)
                .map(|frame| frame.exit);
            let condition = self.condition(when);
            self.branch(condition, direct.unwrap_or(taken), next);
            self.resume(taken);
        }
        match frame {
            _ if !self.open => {}
            None => self.finish(),
            Some(_) if exit == Exit::Continue => self.latch(),
            Some(frame) => self.jump(frame.exit),
        }
        self.resume(next);
    }

    /// Goes on only if `value` is not zero, or with `passes_if_set` false, only if it is.
    pub(super) fn check(
        &mut self,
        value: Value,
        passes_if_set: bool,
        failure: Failure,
        code: TrapCode,
    ) {
        if matches!(failure, Failure::Trapz | Failure::Trapnz | Failure::Spectre) {
            match passes_if_set {
                true => self.b.ins().trapz(value, code),
                false => self.b.ins().trapnz(value, code),
            };
            return;
        }
        let [failed, next] = [(); 2].map(|()| self.b.create_block());
        self.branch(Condition(value, passes_if_set), failed, next);
        self.resume(failed);
        if failure == Failure::BranchToCall {
            self.b.set_cold_block(failed);
            let reason = self.b.ins().iconst(I64, i64::from(self.locations));
            self.call(reason);
        }
        if failure == Failure::Return {
            self.finish();
        } else {
            self.b.ins().trap(code);
        }
        self.resume(next);
    }

    fn graph(&mut self, nodes: &'a [Node]) {
        let blocks: Vec<_> = (0..=nodes.len()).map(|_| self.b.create_block()).collect();
        self.reached.extend(&blocks);
        self.jump(blocks[0]);
        for (node, &block) in nodes.iter().zip(&blocks) {
            self.resume(block);
            self.statements(&node.body);
            let targets: Vec<_> = node
                .targets
                .iter()
                .map(|&n| blocks[n.min(nodes.len())])
                .collect();
            match &node.edge {
                _ if !self.open => {}
                Edge::Jump => self.jump(targets[0]),
                Edge::Branch(when) => {
                    let condition = self.condition(when);
                    self.branch(condition, targets[0], targets[1]);
                }
                Edge::Table(index) => {
                    let index = self.value(index);
                    let calls: Vec<_> = targets
                        .iter()
                        .map(|&target| self.edge(target, None))
                        .collect();
                    let table = self
                        .b
                        .create_jump_table(JumpTableData::new(calls[0], &calls[1..]));
                    self.b.ins().br_table(index, table);
                }
                Edge::TryCall(var) => {
                    self.locate();
                    let (host, argument, landing) =
                        (self.host(), self.get(*var), self.b.create_block());
                    let answer = self.b.append_block_param(landing, I64);
                    let normal = self.edge(landing, Some(BlockArg::TryCallRet(0)));
                    // The argument itself may be in a stack map, which a context may not.
                    let context = self.b.ins().bnot(argument);
                    let handler = ExceptionTableItem::Default(self.edge(targets[1], None));
                    let dfg = &mut self.b.func.dfg;
                    let items = [ExceptionTableItem::Context(context), handler];
                    let table =
                        ExceptionTableData::new(dfg.ext_funcs[host].signature, normal, items);
                    let table = dfg.exception_tables.push(table);
                    self.b
                        .ins()
                        .try_call(host, &[self.context, argument], table);
                    self.b.switch_to_block(landing);
                    self.set(*var, answer);
                    self.jump(targets[0]);
                }
            }
        }
        self.resume(blocks[nodes.len()]);
    }

    fn edge(&mut self, block: Block, argument: Option<BlockArg>) -> BlockCall {
        BlockCall::new(block, argument, &mut self.b.func.dfg.value_lists)
    }

    fn condition(&mut self, when: &Expr) -> Condition {
        let spelling = self.program.spelling;
        let (mut value, complement) = match when.op {
            Op::Icmp(cc) if spelling.inverted => (
                self.value(&Expr {
                    op: Op::Icmp(cc.complement()),
                    ..when.clone()
                }),
                true,
            ),
            _ => (self.value(when), false),
        };
        if spelling.wide_conditions && when.ty == I8 {
            value = self.b.ins().uextend(I32, value);
        }
        Condition(value, complement)
    }

    fn branch(&mut self, Condition(value, complement): Condition, then: Block, otherwise: Block) {
        let targets = if complement {
            [otherwise, then]
        } else {
            [then, otherwise]
        };
        if self.program.spelling.forwarding {
            let hops = targets.map(|_| self.b.create_block());
            self.b.ins().brif(value, hops[0], &[], hops[1], &[]);
            for (hop, target) in hops.into_iter().zip(targets) {
                self.b.switch_to_block(hop);
                self.open = true;
                self.jump(target);
            }
        } else {
            let [first, second] = targets.map(|target| self.arguments(target));
            self.b
                .ins()
                .brif(value, targets[0], &first, targets[1], &second);
            self.open = false;
        }
    }

    fn jump(&mut self, target: Block) {
        if self.open {
            let arguments = self.arguments(target);
            self.b.ins().jump(target, &arguments);
            self.open = false;
        }
    }

    /// Notes an edge to `target`, and gives what a loop's header takes explicitly.
    fn arguments(&mut self, target: Block) -> Vec<BlockArg> {
        self.reached.insert(target);
        let carried = self
            .loops
            .iter()
            .find(|frame| frame.header == target)
            .map(|frame| &frame.source.carried);
        carried
            .into_iter()
            .flatten()
            .map(|&var| self.get(var).into())
            .collect()
    }

    /// Continues in `block`, unless nothing goes there.
    fn resume(&mut self, block: Block) {
        self.open = self.reached.contains(&block);
        if self.open {
            self.b.switch_to_block(block);
        }
    }
}
