# Writes glm.json and glm_tests.json. Run from the project's root: Rscript tests/reference/glm.R
suppressMessages({library(MASS); library(jsonlite)})
d <- function(n) read.csv(paste0("bayes_links/datasets/", n, ".csv"))
tight <- glm.control(1e-14, 200)
b <- d("beetles"); m <- d("moths"); w <- d("birthwt")
limits <- function(fit) {  # exact roots of the profile, by refitting with an offset
  X <- model.matrix(fit); cf <- coef(fit); se <- sqrt(diag(vcov(fit)))
  t(sapply(seq_along(cf), function(j) sapply(c(-1, 1), function(s) uniroot(function(v)
    glm.fit(X[, -j, drop = FALSE], fit$y, fit$prior.weights, offset = v * X[, j], family = fit$family,
      etastart = fit$linear.predictors, control = tight)$deviance - fit$deviance - qchisq(.95, 1),
    sort(cf[j] + s * se[j] * c(1, 3)), tol = 1e-12)$root)))
}
out <- list(source = paste(R.version.string, "stats::glm, MASS::dose.p and optim; tests/reference/glm.R"))
for (link in c("logit", "probit", "cloglog")) {
  f <- glm(cbind(dead, n - dead) ~ log2(dose) + sex, binomial(link), m, control = tight)
  p <- predict(f, se.fit = TRUE); e <- dose.p(f, 1:2, c(.5, .9)); inverse <- f$family$linkinv
  dose_limits <- t(sapply(1:2, function(i) sapply(c(-1, 1), function(s) uniroot(function(v)
    glm(cbind(dead, n - dead) ~ 0 + I(log2(dose) - v) + I(1 * (sex == "male")), binomial(link), m,
      offset = rep(f$family$linkfun(c(.5, .9)[i]), 12), control = tight)$deviance - f$deviance - qchisq(.95, 1),
    sort(e[i] + s * attr(e, "SE")[i] * c(1, 3)), tol = 1e-12)$root)))
  out[[link]] <- list(profile = limits(f), aic = AIC(f), deviance = unname(resid(f)), pearson = unname(resid(f, "pearson")),
    response = unname(resid(f, "response")), risk_se = unname(predict(f, type = "response", se.fit = TRUE)$se.fit),
    risk_lower = unname(inverse(p$fit - qnorm(.975) * p$se.fit)), female_log2_dose_profile = dose_limits)
}
for (link in c("log", "identity")) {
  f <- glm(low ~ smoke + hypertension, binomial(link), w, start = c(binomial(link)$linkfun(.3), 0, 0), control = tight)
  out[[link]] <- list(coef = unname(coef(f)), se = unname(sqrt(diag(vcov(f)))))
}
dose <- c(0, 1, 2, 4, 8, 16, 32); dead <- c(6, 7, 12, 21, 35, 44, 49)
nll <- function(t) -sum(dbinom(dead, 50, t[3] + (1 - t[3]) * pnorm(t[1] + t[2] * log(dose)), log = TRUE))
o <- optim(c(-2, 1, .1), nll, control = list(reltol = 1e-16, maxit = 1e5))
out$background <- list(coef = o$par, loglik = -o$value)
write_json(out, "tests/reference/glm.json", digits = 12, auto_unbox = TRUE)

# Tests and influence measures.
f <- glm(cbind(dead, n - dead) ~ log2(dose) + sex, binomial, m, control = tight)
grown <- function(...) glm(update(formula(f), ...), binomial, m, control = tight)
eta <- predict(f); p <- fitted(f)
m$up <- eta^2 / 2 * (eta >= 0); m$down <- -eta^2 / 2 * (eta < 0)
m$a <- -(log(p)^2 - log(1 - p)^2) / 2; m$d <- (log(p)^2 + log(1 - p)^2) / 2
stukel <- grown(. ~ . + up + down); pregibon <- grown(. ~ . + a + d); apart <- grown(. ~ . + sex:log2(dose))
write_json(list(
  source = out$source, leverage = unname(hatvalues(f)), cook = unname(cooks.distance(f)),
  std_residual = unname(rstandard(f, type = "pearson")),
  deleted = t(sapply(1:12, function(i) unname(coef(glm(formula(f), binomial, m[-i, ], control = tight))))),
  stukel_score = anova(f, stukel, test = "Rao")$Rao[2],
  pregibon = list(drop = f$deviance - pregibon$deviance, shapes = unname(coef(pregibon)[4:5])),
  sequential = anova(apart)$Deviance[-1]
), "tests/reference/glm_tests.json", digits = 12, auto_unbox = TRUE)
