// Preloaded into Node servers that would otherwise listen on every interface.
const net = require("node:net");
const listen = net.Server.prototype.listen;

net.Server.prototype.listen = function (first, ...rest) {
  if (typeof first === "object" && first !== null) {
    return listen.call(this, "port" in first ? { ...first, host: "127.0.0.1" } : first, ...rest);
  }
  if (!/^\d+$/.test(String(first))) return listen.call(this, first, ...rest);
  const server = listen.call(this, Number(first), "127.0.0.1", ...rest.filter((arg) => typeof arg === "function"));
  return server;
};

// Given a host, `listen` looks it up first and so returns before it is bound, which some callers do not expect.
const dns = require("node:dns");
const lookup = dns.lookup;
dns.lookup = function (host, options, callback) {
  if (host !== "127.0.0.1" || typeof callback !== "function") return lookup.apply(this, arguments);
  return options?.all ? callback(null, [{ address: host, family: 4 }]) : callback(null, host, 4);
};
