//! Sums of products of halves, as a filter has them. Each two products are interleaved, and then
//! multiplied and added at once.

use super::{Id, Parts, Replicator};
use crate::Reason;
use crate::form::{Node, Range};
use crate::target::Shuffle;
use cranelift_codegen::ir::{Opcode, types};

/// The most terms that a sum is taken apart into.
const MAX_TERMS: usize = 64;

/// A term whose factors both fit 16 bits.
#[derive(Clone, Copy)]
struct Product {
    node: Node,
    factors: [Node; 2],
}

impl Replicator<'_> {
    /// Whether `node` fits signed lanes of 16 bits, and comes from none wider.
    pub(super) fn is_half(&mut self, node: Node) -> bool {
        self.form.range(node).within(Range::signed(16)) && self.floor(node) <= 16
    }

    /// The low 32 bits of `sum`, if it has products to pair.
    pub(super) fn paired_products(&mut self, id: Id, sum: Node) -> Result<Option<Parts>, Reason> {
        if !self.target.fuses_products || !self.has(Opcode::IaddPairwise, types::I32) {
            return Ok(None);
        }
        let (products, mut others) = self.terms(sum);
        if products.len() < 2 {
            return Ok(None);
        }
        let (pairs, odd) = products.as_chunks::<2>();
        others.extend(odd.iter().map(|product| product.node));
        let mut terms = others
            .into_iter()
            .map(|term| self.ints(id, term, 32))
            .collect::<Result<Vec<_>, _>>()?;
        for [first, second] in pairs {
            let a = self.zipped(id, first.factors[0], second.factors[0])?;
            let b = self.zipped(id, first.factors[1], second.factors[1])?;
            let dots = a.iter().zip(&b).map(|(&a, &b)| self.dot(a, b));
            terms.push(dots.collect::<Result<_, _>>()?);
        }
        let column = |i: usize| terms.iter().map(|parts| parts[i]).collect();
        (0..self.parts(32))
            .map(|i| self.tree(Opcode::Iadd, column(i)))
            .collect::<Result<_, _>>()
            .map(Some)
    }

    /// The products of halves in `sum`, and its other terms.
    fn terms(&mut self, sum: Node) -> (Vec<Product>, Vec<Node>) {
        let (mut work, mut products, mut others) = (vec![sum], Vec::new(), Vec::new());
        while let Some(node) = work.pop() {
            if !self.diverges(node) {
                others.push(node);
            } else if let Some(args) = self.form.args_of::<2>(node, Opcode::Iadd)
                && work.len() + products.len() + others.len() < MAX_TERMS
            {
                work.extend(args);
            } else if let Some(factors) = self.form.args_of(node, Opcode::Imul)
                && factors.iter().all(|&factor| self.is_half(factor))
            {
                products.push(Product { node, factors });
            } else {
                others.push(node);
            }
        }
        (products, others)
    }

    /// The halves `a` and `b` of each lane, side by side.
    fn zipped(&mut self, id: Id, a: Node, b: Node) -> Result<Parts, Reason> {
        // Both halves of two splats zip to the same.
        let differs = self.diverges(a) || self.diverges(b);
        let (a, b) = (self.ints(id, a, 16)?, self.ints(id, b, 16)?);
        (0..self.parts(32))
            .map(|i| self.shuffle(a[i / 2], b[i / 2], Shuffle::zip(2, i % 2 == 1 && differs)))
            .collect()
    }
}
