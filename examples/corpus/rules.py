from expenses import Claim, Expenses, OwnClaim, ReceiptMissing, WrongStage

from lzreplay.oracle.application import ApplicationEngine

engine = ApplicationEngine(
    Expenses,
    version="1.0.0",
    reasons={ReceiptMissing: "receipt_missing", OwnClaim: "own_claim", WrongStage: "wrong_stage"},
    terminal=lambda run: [claim.stage for claim in run.aggregates(Claim)],
)
