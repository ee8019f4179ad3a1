# Writes mixed.json: lme4's maximum-likelihood fits to one simulated table.
# Usage: Rscript mixed.R > mixed.json
suppressMessages(library(lme4))
set.seed(16)
n <- 480
d <- data.frame(litter = rep(1:40, each = 12), rater = sample(9, n, TRUE))
d$lab <- (d$litter - 1) %/% 5 + 1
d$x <- round(rnorm(n), 2)
d$z <- round(rnorm(n), 2)
d$exposure <- sample(4, n, TRUE)
effects <- rnorm(40, 0, 0.6)[d$litter] + rnorm(8, 0, 0.5)[d$lab] + rnorm(9, 0, 0.5)[d$rater]
eta <- effects + (0.5 + rnorm(40, 0, 0.4)[d$litter]) * d$x + rnorm(40, 0, 0.4)[d$litter] * d$z
d$weight <- round(10 + eta + rnorm(n, 0, 0.7), 2)
d$count <- rpois(n, d$exposure * exp(0.7 * eta))
d$trials <- 6
d$events <- rbinom(n, 6, plogis(eta - 0.5))

terms <- c(
  "(1 | litter)", "(1 | lab/litter)", "(1 | litter) + (1 | rater)", "(0 + x | litter)",
  "(1 + x || litter)", "(1 + x | litter)", "(1 + x + z | litter)", "(1 + x | litter) + (1 | rater)"
)
control <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-12, optCtrl = list(rhoend = 1e-9))
fit_model <- function(family, term) {
  right <- paste("~ x +", term)
  fit <- switch(family,
    normal = lmer(paste("weight", right), d, REML = FALSE, control = lmerControl(optimizer = "bobyqa")),
    poisson = glmer(paste("count", right, "+ offset(log(exposure))"), d, poisson, control = control),
    binomial = glmer(paste("cbind(events, trials - events)", right), d, binomial, control = control)
  )
  v <- as.data.frame(VarCorr(fit))
  sprintf(
    '{"family": "%s", "term": "%s", "coef": %s, "se": %s, "sd": %s, "loglik": %.6f}', family, term,
    format_list(fixef(fit)), format_list(sqrt(diag(as.matrix(vcov(fit))))),
    format_list(v$sdcor[is.na(v$var2)]), as.numeric(logLik(fit))
  )
}
format_list <- function(x) paste0("[", paste(signif(x, 7), collapse = ","), "]")
cases <- expand.grid(term = terms, family = c("normal", "poisson", "binomial"), stringsAsFactors = FALSE)
cat(
  sprintf('{"source": "lme4 %s",\n"data": {', packageVersion("lme4")),
  paste(sprintf('"%s": %s', names(d), sapply(d, format_list)), collapse = ",\n"),
  '},\n"fits": [\n', paste(mapply(fit_model, cases$family, cases$term), collapse = ",\n"), "]}\n"
)
