def test_look_alikes_and_accented_letters_are_not_classes_of_their_own(glyph_folder):
    from fsl.data.glyphs import _distinct_characters

    characters = set(_distinct_characters(None))
    assert 300 < len(characters) < 600
    latin, greek, cyrillic = "A", "\N{GREEK CAPITAL LETTER ALPHA}", "\N{CYRILLIC CAPITAL LETTER A}"
    assert characters & {latin, greek, cyrillic, "Ä"} == {latin}
    assert len(list(glyph_folder.iterdir())) == 60
