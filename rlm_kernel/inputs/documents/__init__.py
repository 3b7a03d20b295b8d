"""Turns PDF, Word and Excel files into text, and tells what that leaves out."""

from .pdf import Page, pdf_pages, render_page

__all__ = ["Page", "pdf_pages", "render_page"]
