"""How Windows' access lists are judged. Wine keeps none on files, so these are made in memory."""

import pytest

MODIFY = "0x1301bf"


@pytest.mark.parametrize(
    ("entries", "is_shared"),
    [
        pytest.param("(A;;FA;;;SY)(A;;FA;;;BA)(A;;FA;;;ME)", False, id="in a user's folder"),
        pytest.param("(A;;FA;;;ME)(A;;0x1200a9;;;BU)", False, id="others read"),
        pytest.param(f"(A;;FA;;;ME)(A;;{MODIFY};;;AU)", True, id="below the drive's root"),
        pytest.param("(A;;FA;;;ME)(A;;WD;;;S-1-5-21-1-2-3-4000)", True, id="another may change the list"),
        pytest.param(f"(A;;FA;;;ME)(A;OICIIO;{MODIFY};;;AU)", False, id="only for what is inside"),
        pytest.param("(D;;FA;;;BG)(A;;FA;;;ME)", False, id="a denial"),
    ],
)
def test_whether_others_can_write(entries, is_shared):
    from codemode.system.windows import privacy

    descriptor = privacy._parse(f"D:{entries.replace('ME', privacy.me())}")
    assert privacy.grants_others(descriptor, privacy._WRITING) is is_shared
