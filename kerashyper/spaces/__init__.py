"""Gymnasium's spaces as arrays: observations for a network, and its outputs as actions."""
