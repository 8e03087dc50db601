"""From stored runs to tables, figures and one page. Needs neither Ray nor torch."""

from rllib_ext.report.write import tables, write_report

__all__ = ["tables", "write_report"]
