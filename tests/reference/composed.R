# Writes composed.json. Arguments: the directory of the bundled data, and that of drcData's tables.
suppressMessages({ library(drc); library(glmmTMB); library(ordinal); library(lme4) })
arguments <- commandArgs(TRUE)
read <- function(index, name) read.csv(file.path(arguments[index], paste0(name, ".csv")))
describe <- function(estimate, se, loglik, ...) list(estimate = unname(estimate), se = unname(se), loglik = as.numeric(loglik), ...)
maximise <- function(loglik, start) {
  control <- list(fnscale = -1, reltol = 1e-14, maxit = 5000, parscale = pmax(abs(start), 0.01))
  optim(optim(start, loglik, control = control)$par, loglik, method = "BFGS", control = control, hessian = TRUE)
}
results <- list(source = paste("composed.R, with", R.version.string))

dilution <- data.frame(cells = c(50, 100, 200, 400, 800), y = c(2, 6, 9, 15, 21))
fit <- glm(cbind(y, 24 - y) ~ offset(log(cells)), binomial("cloglog"), dilution, epsilon = 1e-13)
free <- glm(cbind(y, 24 - y) ~ log(cells), binomial("cloglog"), dilution, epsilon = 1e-13)
results$dilution <- describe(coef(fit), sqrt(diag(vcov(fit))), logLik(fit),
  limits = unname(confint(fit)), single_hit_statistic = deviance(fit) - deviance(free))

cbpp <- read(1, "cbpp")
fit <- glmer(cbind(cases, n - cases) ~ period + offset(log(n)) + (1 | herd), cbpp, binomial, nAGQ = 25)
results$herd_offset <- list(estimate = unname(c(fixef(fit), getME(fit, "theta"))))

miners <- read(1, "pneumo")
miners$severity <- ordered(miners$severity, c("normal", "mild", "severe"))
fit <- clm(severity ~ years + offset(log(years)), data = miners, weights = count)
results$ordinal_offset <- describe(coef(fit)[c(3, 1, 2)], sqrt(diag(vcov(fit)))[c(3, 1, 2)], logLik(fit))

worms <- read(2, "earthworms")
fit <- drm(number / total ~ dose, weights = total, data = worms, fct = LL.3(), type = "binomial",
  control = drmc(relTol = 1e-13))
results$earthworms <- list(slope = -coef(fit)[[1]], maximum = coef(fit)[[2]], ed50 = coef(fit)[[3]],
  loglik = sum(dbinom(worms$number, worms$total, fitted(fit), log = TRUE)))

selenium <- read(2, "selenium")
fit <- drm(dead / total ~ conc, type, weights = total, data = selenium, fct = LL.3u(), type = "binomial",
  control = drmc(relTol = 1e-13, maxIt = 10000), lowerl = rep(c(-20, 1e-6, 1), each = 4))
results$selenium <- list(background = unname(coef(fit)[5:8]), ed50 = unname(coef(fit)[9:12]),
  loglik = sum(dbinom(selenium$dead, selenium$total, fitted(fit), log = TRUE)))

# glmmTMB uses Laplace's method, so its estimate only starts a search with exact integrals.
laplace <- glmmTMB(cbind(cases, n - cases) ~ period + (1 | herd), cbpp, family = betabinomial)
start <- c(fixef(laplace)$cond, 0.3, 1 / (1 + sigma(laplace)))
compute_herd_loglik <- function(rows, p) {
  eta <- drop(model.matrix(~ factor(period, paste0("p", 1:4)), rows) %*% p[1:4])
  density <- Vectorize(function(z) {
    a <- plogis(eta + p[5] * z) * (1 / p[6] - 1); b <- 1 / p[6] - 1 - a
    exp(sum(lchoose(rows$n, rows$cases) + lbeta(rows$cases + a, rows$n - rows$cases + b) - lbeta(a, b))) * dnorm(z)
  })
  log(integrate(density, -8, 8, rel.tol = 1e-10, abs.tol = 0)$value)
}
compute_loglik <- function(p) if (p[6] <= 0) -1e6 else sum(sapply(split(cbpp, cbpp$herd), compute_herd_loglik, p))
fit <- maximise(compute_loglik, start)
results$cbpp <- list(estimate = unname(c(fit$par[1:4], abs(fit$par[5]), fit$par[6])), loglik = fit$value,
  laplace_loglik = as.numeric(logLik(laplace)))

writeLines(jsonlite::toJSON(results, digits = 9, auto_unbox = TRUE, pretty = TRUE), "composed.json")
