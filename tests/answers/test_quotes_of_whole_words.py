"""A quote may not begin or end inside a word or a number, since that would change what it says."""

import pytest

from rlm_kernel import ConfigError, Quote


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        ("rent: 640", "rent: 6400 EUR"),
        ("rent: 640", "rent:  640.50 EUR"),
        ("valid", "It is invalid."),
        ("200.00", "1,200.00"),
        ("40 euros", "Balance: -40 euros"),
        ("40 euros", "Balance: \u221240 euros"),
        ("$40", "Balance: -$40"),
        ("40 due", "-€40 due"),
        ("50 €", "Gesamtbetrag: 12,50 €"),
        ("Summe 1.234", "Summe 1.234,50, netto"),
        ("500 €", "12 500 €"),
        ("total 12", "total 12\u202f500"),
        ("500 CHF", "1'500 CHF"),
        ("50,000", "₹1,50,000"),
        ("5 mg", "Take .5 mg"),
        ("2 cup", "1/2 cup"),
        ("Add 1", "Add 1½ cups"),
        ("30 pm", "at 12:30 pm"),
        ("40 days", "10\u201340 days"),
        ("costs $5", "costs $5m"),
        ("\u0665\u0660", "\u0662\u066b\u0665\u0660"),
        ("refundable", "It is non-refundable."),
        ("is sugar", "It is sugar-free."),
        ("We can", "We can\u2019t pay."),
        ("संतोषजनक थी", "सेवा असंतोषजनक थी"),
        ("만족", "매우 불만족"),
        ("חוקי", "זה לאחוקי"),
        ("cafe", "cafe\u0301 noir"),
        ("€ 40,00", "-€ 40,00"),
        ("40,00", "-R$ 40,00"),
        ("USD 40", "-USD 40"),
        ("40,00", "Saldo 40,00- EUR"),
        ("5000円", "3万5000円"),
        ("五千円", "三万五千円"),
        ("1/2 cups", "2 1/2 cups"),
        ("Add 2", "Add 2 ½ cups"),
        ("320 jet", "A320 jet"),
        ("is 10", "is 10^-3"),
        ("is 10", "is 10⁻³"),
    ],
)
def test_a_quote_that_changes_a_word_or_a_number_is_refused(wanted, text):
    with pytest.raises(ConfigError, match="does not occur"):
        Quote(wanted, text)
    assert Quote(text, f"So: {text} (end)") == text


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        ("640", "EUR640."),
        ("2026-01-13", "007,2026-01-13,x"),
        ("合同", "本合同有效"),
        ("40 euros", "- 40 euros"),
        ("-40 euros", "Balance: -40 euros"),
        ("50", "Oslo,12,50,late"),
        ("500 came", "In 2023 500 came"),
        ("costs 12", "It costs 12, or so."),
        ("Acme", "Acme's fee"),
        ("entreprise", "l'entreprise"),
        ("late", "It was\u2014late\u2014again"),
        ("ดีมาก", "บริการดีมากครับ"),
        ("500円", "料金は500円です"),
        ("Buy 40", "-Buy 40"),
        ("USD 40", "Fee - USD 40"),
        ("1/2/2026", "Row 2 1/2/2026"),
        ("5", "5--or so"),
    ],
)
def test_a_quote_of_whole_words_and_numbers_is_found(wanted, text):
    assert Quote(wanted, text).start == text.index(wanted)


def test_a_whole_number_spaced_otherwise_is_preferred_to_part_of_another():
    assert Quote("1,200.00 EUR", "11,200.00 EUR\n1,200.00  EUR").start == 14
