"""Masks, the curriculum and the loss terms: pure functions of arrays.

Equation numbers refer to two papers, cited in docs/methods.md: DCMCL, on collaborative learning of
the AR and NAR decoders, and DMCL, on the dynamic mask curriculum.
"""
