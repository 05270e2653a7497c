import pytest

from fedwild.data.classes import class_key, merge_classes
from fedwild.errors import InputError


def test_numbers_sort_by_value_and_keep_their_zeros():
    merged = merge_classes({"a": ["10", "2", "grade 10"], "b": ["007", "7", "grade 9"]})
    assert merged == ["2", "007", "7", "10", "grade 9", "grade 10"]


@pytest.mark.parametrize("other", ["CAFÉ NOIR", " café  noir ", "cafe\u0301\u00a0noir", "caféNoir"])
def test_spellings_of_one_name_match(other):
    assert class_key(other) == class_key("café noir")
    assert len(merge_classes({"a": ["café noir"], "b": [other]})) == 1


def test_the_list_does_not_depend_on_the_order_of_sites():
    assert merge_classes({"a": ["Cat"], "b": ["cat"]}) == merge_classes(
        {"b": ["cat"], "a": ["Cat"]}
    )


def test_two_spellings_at_one_site_are_named():
    with pytest.raises(InputError, match="Site 'north' has both 'A' and 'a'"):
        merge_classes({"north": ["a", "A"]})
