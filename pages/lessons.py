"""Teach me, with experiments that I can change."""

from dashlab.features.lessons.ui.view import lesson_view

lesson_view()
