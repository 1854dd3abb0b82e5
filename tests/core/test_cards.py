import pytest

from dashlab.records.cards import CARDS, card_name, parse_capacity
from dashlab.records.errors import InputError
from dashlab.records.sizes import GIB


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("A100", "a100-40gb"),
        ("NVIDIA A100 80GB", "a100-80gb"),
        ("v100", "v100-16gb"),
        ("H100", "h100"),
        ("h100 nvl", "h100-nvl"),
        ("a10", "a10"),
        ("RTX 4060 Ti", "rtx-4060-ti-8gb"),
        ("NVIDIA GeForce RTX 5090", "rtx-5090"),
        ("RTX A6000", "a6000"),
        ("Tesla T4", "t4"),
    ],
)
def test_a_card_is_found_in_any_spelling(text, name):
    assert card_name(text) == name


@pytest.mark.parametrize("text", ["rtx", "nvidia", "", "rtx-pro"])
def test_part_of_a_name_is_no_card(text):
    with pytest.raises(InputError, match="There is no card"):
        card_name(text)


def test_part_of_one_cards_name_gets_a_hint():
    with pytest.raises(InputError, match=r"Did you mean rtx-4090\?"):
        card_name("4090")


def test_a_bare_number_is_a_size():
    assert parse_capacity("4090") == 4090


@pytest.mark.parametrize("name", CARDS)
def test_a_card_keeps_its_name_and_leaves_room_for_the_context(name):
    card = CARDS[name]
    assert card_name(name) == name
    assert card.total_bytes - card.capacity_bytes == pytest.approx(GIB / 2, abs=GIB / 10)
    assert card.threads_per_multiprocessor in (1024, 1536, 2048)


def test_a_size_in_place_of_a_card_lists_the_cards_of_that_size():
    with pytest.raises(InputError, match="of that size: l4, a10, a10g, a5000, rtx-3090, rtx-4090"):
        card_name("24 GB")
    named_by_size = {name: card for name, card in CARDS.items() if name.endswith("gb")}
    assert [name for name, card in named_by_size.items() if not name.endswith(f"-{card.sold_as_gb}gb")] == []
