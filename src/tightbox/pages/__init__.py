"""Self-contained HTML pages: one shell, escaping by default, and pictures with boxes over them."""

from tightbox.pages.pictures import Outline, Picture, picture
from tightbox.pages.shell import check_page_path, render_page, write_page

__all__ = ["Outline", "Picture", "check_page_path", "picture", "render_page", "write_page"]
