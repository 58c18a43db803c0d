import * as ucxjs from "ucxjs";
import exchange from "./exchange.cjs";

exchange(ucxjs).then(console.log);
