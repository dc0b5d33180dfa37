"""The script that each code point belongs to. RE2 knows which that is, and ICU gives it its number."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
import re2

from tailrace.core.dtypes import Array
from tailrace.core.registry import op
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.text.character_sets import LAST

# In the order of ICU's UScriptCode. A dash is a code that no character has.
_NAMES = """
    Common Inherited Arabic Armenian Bengali Bopomofo Cherokee Coptic Cyrillic Deseret Devanagari Ethiopic
    Georgian Gothic Greek Gujarati Gurmukhi Han Hangul Hebrew Hiragana Kannada Katakana Khmer Lao Latin
    Malayalam Mongolian Myanmar Ogham Old_Italic Oriya Runic Sinhala Syriac Tamil Telugu Thaana Thai
    Tibetan Canadian_Aboriginal Yi Tagalog Hanunoo Buhid Tagbanwa Braille Cypriot Limbu Linear_B Osmanya
    Shavian Tai_Le Ugaritic - Buginese Glagolitic Kharoshthi Syloti_Nagri New_Tai_Lue Tifinagh Old_Persian
    Balinese Batak - Brahmi Cham - - - - Egyptian_Hieroglyphs - - - Pahawh_Hmong Old_Hungarian - Javanese
    Kayah_Li - - Lepcha Linear_A Mandaic - Meroitic_Hieroglyphs Nko Old_Turkic Old_Permic Phags_Pa
    Phoenician Miao - - - - - - Vai - Cuneiform - - Carian - Tai_Tham Lycian Lydian Ol_Chiki Rejang
    Saurashtra SignWriting Sundanese - Meetei_Mayek Imperial_Aramaic Avestan Chakma - Kaithi Manichaean
    Inscriptional_Pahlavi Psalter_Pahlavi - Inscriptional_Parthian Samaritan Tai_Viet - - Bamum Lisu -
    Old_South_Arabian Bassa_Vah Duployan Elbasan Grantha - - Mende_Kikakui Meroitic_Cursive
    Old_North_Arabian Nabataean Palmyrene Khudawadi Warang_Citi - - Mro Nushu Sharada Sora_Sompeng Takri
    Tangut - Anatolian_Hieroglyphs Khojki Tirhuta Caucasian_Albanian Mahajani Ahom Hatran Modi Multani
    Pau_Cin_Hau Siddham Adlam Bhaiksuki Marchen Newa Osage - - - Masaram_Gondi Soyombo Zanabazar_Square
    Dogra Gunjala_Gondi Makasar Medefaidrin Hanifi_Rohingya Sogdian Old_Sogdian Elymaic
    Nyiakeng_Puachue_Hmong Nandinagari Wancho Chorasmian Dives_Akuru Khitan_Small_Script Yezidi
    Cypro_Minoan Old_Uyghur Tangsa Toto Vithkuqi Kawi Nag_Mundari
"""
_INVALID, _UNKNOWN = -1, 103


@cache
def _patterns() -> list[tuple[int, Any]]:
    return [
        (code, re2.compile(rb"\p{%s}" % x)) for code, x in enumerate(_NAMES.encode().split()) if x != b"-"
    ]


@lru_cache(1 << 16)
def _script_of(point: int) -> int:
    if not 0 <= point <= LAST:
        return _INVALID
    character = chr(point).encode(errors="surrogatepass")
    return next((code for code, pattern in _patterns() if pattern.fullmatch(character)), _UNKNOWN)


@op("input: int32 -> output: int32")
class UnicodeScript:
    shape = same_shape

    @staticmethod
    def compute(points: Array) -> Array:
        distinct, which = np.unique(points, return_inverse=True)
        return np.fromiter(map(_script_of, distinct.tolist()), np.int32)[which].reshape(points.shape)
