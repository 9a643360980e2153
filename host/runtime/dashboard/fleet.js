// Questions about one pipeline's hosts, as the overview has them.

/** @param {Detail} detail */
export function liveStatuses({ status }) {
  return status.hosts.filter((host) => host.live).map((host) => host.pipelines[0]);
}

/** Each plugin once, however many hosts run it. @param {Detail} detail */
export function runningPlugins(detail) {
  const all = liveStatuses(detail).flatMap((it) => it.plugins);
  return [...new Map(all.map((it) => [JSON.stringify(it), it])).values()];
}

/** @param {Detail} detail @param {(status: PipelineStatus) => number} figure */
export function total(detail, figure) {
  return liveStatuses(detail).reduce((sum, status) => sum + figure(status), 0);
}

/** The keys of the settings that a swap gave its plugin, in words. @param {PluginStatus} plugin */
export function changedSettings({ swap }) {
  return swap?.settings.length ? `, with ${swap.settings.join(" and ")} set` : "";
}
