"""Revises the layers' drafts, judging each change by the whole model's outputs."""
