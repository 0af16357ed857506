//! A CPU limit in a period that someone else has chosen.

use crate::model::CPU_PERIOD_MICROS;

const MAX_QUOTA_MICROS: u64 = (1 << 44) - 1;
const MAX_PERIOD_MICROS: u64 = 1_000_000;

/// The two numbers of `cpu.max`, in microseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CpuBandwidth {
    pub quota: u64,
    pub period: u64,
}

impl CpuBandwidth {
    /// The kernel takes no smaller quota.
    pub const MIN_QUOTA_MICROS: u64 = 1000;

    /// Returns the quota that gives the same share of `period`, or `None` if there is no such number.
    ///
    /// A quota is a whole number of microseconds, so most periods cannot express a limit exactly. A quota
    /// that is less than a microsecond from a whole percent or millicore therefore stands for it.
    pub fn quota_per(self, period: u64) -> Option<u64> {
        let (own_period, period) = (u128::from(self.period), u128::from(period));
        let product = u128::from(self.quota) * period;
        let scaled = product.checked_div(own_period)?;
        let round = [period / 100, period / 1000]
            .into_iter()
            .filter_map(|step| Some((scaled + step / 2).checked_div(step)? * step))
            .find(|round| round.saturating_mul(own_period).abs_diff(product) < period);
        round.unwrap_or(scaled).try_into().ok()
    }

    /// Expresses `limit`, a quota per [`CPU_PERIOD_MICROS`], in `period`. If the quota would be too small for
    /// the kernel, the period is lengthened, as systemd does.
    pub fn expressing(limit: u64, period: u64) -> Self {
        let lengthened = (Self::MIN_QUOTA_MICROS * CPU_PERIOD_MICROS).div_ceil(limit.max(1)).max(period);
        let candidates = [period, lengthened].into_iter().flat_map(|period| {
            let quota = limit.saturating_mul(period) / CPU_PERIOD_MICROS;
            [Self { quota, period }, Self { quota: quota + 1, period }]
        });
        candidates
            .filter(|own| (Self::MIN_QUOTA_MICROS..=MAX_QUOTA_MICROS).contains(&own.quota))
            .find(|own| own.period <= MAX_PERIOD_MICROS && own.quota_per(CPU_PERIOD_MICROS) == Some(limit))
            .unwrap_or(Self { quota: limit, period: CPU_PERIOD_MICROS })
    }

    /// The period that the owner has chosen: the `original` one, if [`Self::expressing`] has lengthened that.
    pub fn chosen_period(self, original: Option<u64>) -> u64 {
        let leads_here = |&original: &u64| {
            self.quota_per(CPU_PERIOD_MICROS).is_some_and(|limit| Self::expressing(limit, original) == self)
        };
        original.filter(leads_here).unwrap_or(self.period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_limit_reads_back_and_whole_percents_keep_the_period_if_the_kernel_allows() {
        for period in [1000, 1030, 3333, 7001, 33_333, 50_000, 100_000, 1_000_000] {
            for limit in (1000..300_000).step_by(100) {
                let bandwidth = CpuBandwidth::expressing(limit, period);
                assert_eq!(bandwidth.quota_per(CPU_PERIOD_MICROS), Some(limit), "{bandwidth:?}");
                assert!(bandwidth.quota >= 1000, "{bandwidth:?}");
                if limit % 1000 == 0 && limit * period >= 1000 * CPU_PERIOD_MICROS {
                    assert_eq!(bandwidth.period, period, "{limit}");
                }
                assert_eq!(bandwidth.chosen_period(Some(period)), period);
            }
        }
    }

    #[test]
    fn only_a_quota_that_is_as_near_as_its_period_allows_is_rounded() {
        let limit = |quota, period| CpuBandwidth { quota, period }.quota_per(CPU_PERIOD_MICROS);
        assert_eq!(limit(1000, 3333), Some(30_000));
        assert_eq!(limit(10_000, 30_000), Some(33_333));
        assert_eq!(limit(30_001, 100_000), Some(30_001));
        assert_eq!([limit(1000, 0), limit(u64::MAX, 1)], [None, None]);
    }

    #[test]
    fn a_period_that_the_owner_has_changed_since_is_kept() {
        assert_eq!(CpuBandwidth { quota: 25_000, period: 50_000 }.chosen_period(Some(10_000)), 50_000);
    }
}
