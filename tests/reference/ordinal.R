# Writes ordinal.json. Run from the repository's root: Rscript tests/reference/ordinal.R
library(ordinal)
set.seed(11)
litters <- data.frame(litter = 1:40, dose = rep(c(0, 10, 30, 90), 10), effect = rnorm(40))
pups <- litters[rep(1:40, sample(4:11, 40, replace = TRUE)), ]
pups$male <- rbinom(nrow(pups), 1, 0.5)
severity <- 0.03 * pups$dose + 0.5 * pups$male + 1.2 * pups$effect + rlogis(nrow(pups))
pups$grade <- findInterval(severity, c(0.5, 1.8, 3.2))
pups$effect <- NULL
figures <- function(fit) list(
  coef = unname(coef(fit)), loglik = as.numeric(logLik(fit)),
  se = unname(sqrt(diag(vcov(fit))))[seq_along(coef(fit))], sd = unname(unlist(fit$ST))
)
tight <- clmm.control(gradTol = 1e-9, maxIter = 200, rel.tol = 1e-12)
mixed <- lapply(c(logit = "logit", probit = "probit"), function(link) figures(
  clmm(ordered(grade) ~ dose + male + (1 | litter), data = pups, link = link, nAGQ = 25, control = tight)
))
plain <- lapply(c(loglog = "loglog", cauchit = "cauchit"), function(link) figures(
  clm(ordered(grade) ~ dose + male, data = pups, link = link)
))
miners <- read.csv("bayes_links/datasets/pneumo.csv")
miners$severity <- ordered(miners$severity, c("normal", "mild", "severe"))
at <- function(power) clm(severity ~ I((years^power - 1) / power), data = miners, weights = count)
power <- optimize(function(p) logLik(at(p)), c(-2, 1), maximum = TRUE, tol = 1e-9)$maximum
logarithm <- clm(severity ~ log(years), data = miners, weights = count)
fitted <- predict(logarithm, data.frame(years = c(10, 40)), interval = TRUE, se.fit = TRUE)
jsonlite::write_json(list(
  source = paste("R ordinal", packageVersion("ordinal")), pups = as.list(pups), mixed = mixed,
  plain = plain, box_cox = c(figures(at(power)), power = power),
  profile = c(confint(logarithm)), fitted = lapply(fitted, function(m) c(t(m)))
), "tests/reference/ordinal.json", digits = 10, auto_unbox = TRUE)
