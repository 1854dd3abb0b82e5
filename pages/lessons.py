"""Teach me, with experiments that I can change."""

from dashlab.ui.lesson_view import lesson_view

lesson_view()
