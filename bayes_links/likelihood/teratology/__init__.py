"""The joint model of death, malformation and fetal weight."""
