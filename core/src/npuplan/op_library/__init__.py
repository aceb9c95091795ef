"""What the operators of one family share: parts of graphs and goldens, random inputs, and readers of profile rows.

Only the public modules import this layer, so the planner knows no operator. It is in the core because operators and
paradigms both use it, and no operator plugin may import another.
"""
