import { panel } from "./dom.js";
import { buildTable } from "./table.js";

export default panel("table", buildTable);
