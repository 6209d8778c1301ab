"""The built-in data sets: where each lives on the Hub, its label words and its causal direction."""

from dataclasses import dataclass

_CONVERTED = "refs/convert/parquet"  # the Hub's Parquet copy of a data set that was a script


@dataclass(frozen=True)
class Entry:
    hub: str
    config: str | None
    labels: str  # words for ids 0, 1, ..., or "" for free text
    direction: str = "channel"
    text: tuple[str, ...] = ("text",)
    label: str = "label"
    test: str | None = "test"  # None for the paper's 80/20 split of the training rows
    revision: str | None = None
    folder: str | None = None  # read these Parquet files by name, since the repository's configs differ in columns
    lead: str = ""  # what the published template puts before the text
    joined: str = ""  # how it joins several text columns


_BANKING = """
    activate_my_card age_limit apple_pay_or_google_pay atm_support automatic_top_up
    balance_not_updated_after_bank_transfer balance_not_updated_after_cheque_or_cash_deposit
    beneficiary_not_allowed cancel_transfer card_about_to_expire card_acceptance card_arrival
    card_delivery_estimate card_linking card_not_working card_payment_fee_charged card_payment_not_recognised
    card_payment_wrong_exchange_rate card_swallowed cash_withdrawal_charge cash_withdrawal_not_recognised
    change_pin compromised_card contactless_not_working country_support declined_card_payment
    declined_cash_withdrawal declined_transfer direct_debit_payment_not_recognised disposable_card_limits
    edit_personal_details exchange_charge exchange_rate exchange_via_app extra_charge_on_statement failed_transfer
    fiat_currency_support get_disposable_virtual_card get_physical_card getting_spare_card getting_virtual_card
    lost_or_stolen_card lost_or_stolen_phone order_physical_card passcode_forgotten pending_card_payment
    pending_cash_withdrawal pending_top_up pending_transfer pin_blocked receiving_money Refund_not_showing_up
    request_refund reverted_card_payment? supported_cards_and_currencies terminate_account
    top_up_by_bank_transfer_charge top_up_by_card_charge top_up_by_cash_or_cheque top_up_failed top_up_limits
    top_up_reverted topping_up_by_card transaction_charged_twice transfer_fee_charged transfer_into_account
    transfer_not_received_by_recipient transfer_timing unable_to_verify_identity verify_my_identity
    verify_source_of_funds verify_top_up virtual_card_not_working visa_or_mastercard why_verify_identity
    wrong_amount_of_cash_received wrong_exchange_rate_for_cash_withdrawal
"""
_DBPEDIA = """
    Company EducationalInstitution Artist Athlete OfficeHolder MeanOfTransportation Building NaturalPlace Village
    Animal Plant Album Film WrittenWork
"""


def _ethos(column: str) -> Entry:
    return Entry(
        "iamollas/ethos",
        None,
        "false true",
        "direct",
        label=column,
        test=None,
        revision=_CONVERTED,
        folder="multilabel",
    )


CATALOG = {
    "sst2": Entry(
        "stanfordnlp/sst2", None, "negative positive", text=("sentence",), test="validation", lead="sentence: "
    ),
    "fpb": Entry(
        "gtfintechlab/financial_phrasebank_sentences_allagree", "5768", "negative neutral positive", text=("sentence",)
    ),
    "cola": Entry("nyu-mll/glue", "cola", "unacceptable acceptable", "direct", ("sentence",), test="validation"),
    "dbpedia": Entry("fancyzhx/dbpedia_14", "dbpedia_14", _DBPEDIA, text=("content",)),
    "emoc": Entry("SemEvalWorkshop/emo", None, "others happy sad angry", revision=_CONVERTED, folder="emo2019"),
    "emos": Entry("dair-ai/emotion", "split", "sadness joy love anger fear surprise", test="validation"),
    "ethos-so": _ethos("sexual_orientation"),
    "ethos-r": _ethos("religion"),
    "agnews": Entry("fancyzhx/ag_news", None, "World Sports Business Sci/Tech"),
    "trec": Entry(
        "CogComp/trec", None, "ABBR ENTY DESC HUM LOC NUM", "direct", label="coarse_label", revision=_CONVERTED
    ),
    "rte": Entry(
        "nyu-mll/glue",
        "rte",
        "entailment not_entailment",
        text=("sentence1", "sentence2"),
        test="validation",
        joined="sentence 1: {} [SEP] sentence 2: {}",
    ),
    "banking77": Entry("PolyAI/banking77", None, _BANKING, "direct", revision=_CONVERTED),
    "gsm8k": Entry("openai/gsm8k", "main", "", "direct", ("question",), "answer"),
}
