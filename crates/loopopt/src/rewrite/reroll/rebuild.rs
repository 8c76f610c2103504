//! Rebuilds the nodes of one loop for another numbering of its iterations.

use crate::form::{Access, Affine, Def, Form, Level, Node, Op, Spectre};
use clif_scev::Exprs;
use rustc_hash::FxHashMap;

/// A substitution for the iteration number of one level, and for the results that vary with it.
pub(crate) struct Rebuild {
    pub(super) level: Level,
    /// The old iteration number becomes `position / divisor`.
    position: Affine,
    divisor: i64,
    /// Nothing is built on a node that is deeper than this.
    ceiling: u32,
    nodes: FxHashMap<Node, Node>,
}

impl Affine {
    /// The value on iteration `position / divisor` of `level`, if its stride can be divided.
    pub fn at_fraction(
        &self,
        x: &mut Exprs,
        level: Level,
        position: &Affine,
        divisor: i64,
    ) -> Option<Affine> {
        let Some(stride) = self.stride(level) else {
            return Some(self.clone());
        };
        let stride = x.divide_exactly(stride, divisor)?;
        let finer = self.first(level).with_stride(x, level, stride);
        Some(finer.at(x, level, position))
    }
}

impl Rebuild {
    pub fn new(level: Level, position: Affine, divisor: i64, ceiling: u32) -> Rebuild {
        Rebuild {
            level,
            position,
            divisor,
            ceiling,
            nodes: FxHashMap::default(),
        }
    }

    pub fn bind(&mut self, node: Node, value: Node) {
        self.nodes.insert(node, value);
    }

    /// What `node` becomes. `None` if it stands on a result that is not bound.
    pub fn node(&mut self, form: &mut Form, node: Node) -> Option<Node> {
        if form.varies(node) & self.level.bit() == 0 {
            return Some(node);
        } else if let Some(&known) = self.nodes.get(&node) {
            return Some(known);
        }
        let rebuilt = match form.def(node).clone() {
            Def::Affine(a) => {
                let a = a.at_fraction(&mut form.exprs, self.level, &self.position, self.divisor)?;
                form.node(a)
            }
            Def::Op(op) => {
                let mut args = op.args.clone();
                for arg in &mut args {
                    *arg = self.node(form, *arg)?;
                    (form.depth_of(*arg) <= self.ceiling).then_some(())?;
                }
                form.op(Op { args, ..op }, form.ty(node))
            }
            _ => return None,
        };
        self.bind(node, rebuilt);
        Some(rebuilt)
    }

    pub(super) fn access(&mut self, form: &mut Form, access: &Access) -> Option<Access> {
        let spectre = match access.spectre {
            Some(spectre) => Some(Spectre {
                index: self.node(form, spectre.index)?,
                ..spectre
            }),
            None => None,
        };
        Some(Access {
            addr: self.node(form, access.addr)?,
            spectre,
            ..*access
        })
    }
}
