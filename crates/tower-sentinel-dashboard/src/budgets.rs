//! One key's budget in the admin API.

use axum::Json;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tower_sentinel::rule::Period;
use tower_sentinel::stats::BudgetStats;
use tower_sentinel::{Budget, BudgetError};

use crate::admin::{Admin, Shared};
use crate::problem::Problem;

#[derive(Deserialize)]
pub(crate) struct Whose {
    rule: String,
    #[serde(default)]
    key: String,
    plan: Option<String>,
}

impl Whose {
    /// Even reading needs the right to edit, since it tells which keys exist.
    fn budget<'a>(&'a self, admin: &'a Admin) -> Result<Budget<'a>, Problem> {
        admin.may_edit()?;
        let budget = admin.sentinel.budget(&self.rule, &self.key);
        Ok(self.plan.as_deref().map_or(budget, |plan| budget.plan(plan)))
    }
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Action {
    Read,
    Reset,
    Grant { amount: u64 },
    Charge { amount: u64 },
    Ban { time: Period },
    Unban,
}

#[derive(Deserialize)]
pub(crate) struct Order {
    #[serde(flatten)]
    whose: Whose,
    #[serde(flatten)]
    action: Action,
}

impl From<BudgetError> for Problem {
    fn from(error: BudgetError) -> Self {
        let status = match error {
            BudgetError::UnknownRule(_) => StatusCode::NOT_FOUND,
            BudgetError::Redis(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self::new(status, &error.to_string())
    }
}

pub(crate) async fn read(
    State(admin): Shared,
    whose: Result<Query<Whose>, QueryRejection>,
) -> Result<Json<BudgetStats>, Problem> {
    let Query(whose) = whose?;
    Ok(Json(whose.budget(&admin)?.read().await?))
}

pub(crate) async fn change(
    State(admin): Shared,
    order: Result<Json<Order>, JsonRejection>,
) -> Result<Response, Problem> {
    let Json(order) = order?;
    let budget = order.whose.budget(&admin)?;
    match order.action {
        Action::Read => budget.read().await.map(drop),
        Action::Reset => budget.reset().await,
        Action::Grant { amount } => budget.grant(amount).await,
        Action::Charge { amount } => budget.charge(amount).await,
        Action::Ban { time } => budget.ban(time.duration()).await,
        Action::Unban => budget.unban().await,
    }?;
    // A breaker, for one, has no count to give.
    Ok(budget.read().await.map(Json).map_err(|_| StatusCode::NO_CONTENT).into_response())
}
