"""What a search costs in privacy. Its trials share the sites' ledgers, so their costs add up."""

from pathlib import Path

from fedwild.config.schema import Config
from fedwild.errors import InputError
from fedwild.privacy.account import Account, account_files
from fedwild.privacy.accounting import epsilon_of
from fedwild.privacy.sealed import Damaged


def epsilon_spent(config: Config) -> float:
    """Return the most that any site has spent, by its ledger."""
    return max((account.epsilon for account in _accounts(config)), default=0.0)


def stated_delta(config: Config) -> float:
    """Return the delta at which those epsilons hold for every site: the largest in any ledger."""
    deltas = [account.delta for account in _accounts(config)]
    return max(deltas, default=config.privacy.delta)


def epsilon_after(config: Config, runs: int = 1) -> float:
    """Return the most that any site will have spent after that many more runs of this config."""
    planned, delta = config.planned_releases() * runs, config.privacy.delta
    costs = [
        epsilon_of([*account.history, *planned], min(delta, account.delta))
        for account in _accounts(config)
    ]
    return max(costs, default=epsilon_of(planned, delta))


def _accounts(config: Config) -> list[Account]:
    sites = sorted(Path(config.sites.state).glob("*/")) if config.sites.state else []
    try:
        accounts = [file.read() for site in sites for file in account_files(site)]
    except Damaged as fault:
        raise InputError(f"In {config.sites.state}, {fault}. Restore it from a copy.") from None
    return [each for each in accounts if each and each.dataset == config.data.name]
