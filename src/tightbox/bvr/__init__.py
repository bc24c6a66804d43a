"""Bridging Visual Representations (Chi et al., RelationNet++, NeurIPS 2020).

T is the axis of point types, in the order centre, top-left corner, bottom-right corner.
"""
