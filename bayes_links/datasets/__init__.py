"""Public data sets that come with the package."""

from importlib.resources import files

import pandas as pd

from bayes_links.errors import DataError, suggest_choice

CREDITS = {
    "beetles": "Flour beetles killed by carbon disulphide (log10 dose). Bliss (1935), via VGAM.",
    "moths": "Tobacco budworm moths killed, by sex and dose in micrograms. Collett (1991).",
    "cars": "Car purchase by family income ($1000). Neter, Kutner, Nachtsheim, Wasserman (1996).",
    "birthwt": "Low birth weight in 189 births. Hosmer and Lemeshow (1989), via MASS.",
    "endometrial": "Tumour grade, with separation. Heinze and Schemper (2002), via brglm2.",
    "pollen_litters": "Pups with skeletal defects after irradiated pollen. Zhang Juying, slides.",
    "lirat": "Dead fetuses under four iron regimes. Shepard, Mackler and Finch (1980), via VGAM.",
    "prats": "Pups alive at 21 days. Weil (1970) and Williams (1975), via VGAM.",
    "rat_pup_weights": "Birth weights of 322 rats. Pinheiro and Bates (2000), via nlme.",
    "simulated_teratology": "Simulated, and no real study: implants of 88 litters at four doses.",
    "cbpp": "Bovine pleuropneumonia in 15 herds. Lesnoff et al. (2004), via lme4.",
    "respiratory": "Respiratory status at five visits. Davis (1991), via HSAUR3.",
    "pneumo": "Miners by exposure and severity of pneumoconiosis. Ashford (1959), via VGAM.",
    "housing": "Tenants' satisfaction in Copenhagen. Madsen (1976), via MASS.",
    "interval_nlschools": "Ranges of scores in 133 classes. Snijders and Bosker (1999), via MASS.",
    "interval_airquality": "Weekly ranges of weather in New York. Chambers et al. (1983), via R.",
}


def load(name: str) -> pd.DataFrame:
    """Load a bundled data set.

    Parameters
    ----------
    name : str
        A key of `CREDITS`, which gives each one's source.

    Returns
    -------
    DataFrame
        A new copy.
    """
    if name not in CREDITS:
        raise DataError(f"Unknown data set {name!r}. {suggest_choice(name, CREDITS)}")
    with files(__name__).joinpath(f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)
