"""What the annotations promise is what a program gets."""

import pytest

pytest.importorskip("typing_extensions")

import typed_program


def test_buffers_views_and_mixes(tmp_path):
    typed_program.buffers(tmp_path)


def test_tables():
    typed_program.tables()
